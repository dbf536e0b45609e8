//! What a replica does on its own knowledge: its part of a quota in an outage, and a refusal that it remembers.

use crate::client::eventually;
use crate::{Server, admitted, limiter};
use atomic_limiter::http::{Config, Limits};
use atomic_limiter::{Outage, RedisError, RedisLimiter};
use std::time::Duration;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        three_replicas_keep_to_one_quota_in_an_outage_and_are_charged_in_full,
        a_part_has_room_for_one_token_and_an_exact_rate,
        a_number_of_replicas_that_would_do_nothing_is_an_error,
        a_reset_elsewhere_ends_a_leases_refusal_and_a_local_pause,
    ]
}

async fn three_replicas_keep_to_one_quota_in_an_outage_and_are_charged_in_full() {
    for quota in ["160/day", "160/day sliding window", "160/365days fixed window", "160/year"] {
        let mut server = Server::start(&["--appendonly", "yes", "--appendfsync", "always"]);
        let stores = [(); 3].map(|()| server.store().replicas(3));
        let fleet = stores.each_ref().map(|store| limiter(store, quota));
        fleet[0].try_acquire("key", 80).await.unwrap();
        for replica in &fleet {
            replica.status("key").await.unwrap();
        }
        server.kill();
        for replica in &fleet {
            assert_eq!(admitted(replica, "key", 160).await, 26, "{quota}");
            assert_eq!(admitted(replica, "new", 160).await, 53, "{quota}");
        }
        server.restart();
        eventually(async || stores.iter().all(|store| store.unsent() == 0)).await;
        let after = limiter(&server.store(), quota);
        assert_eq!([admitted(&after, "key", 9).await, admitted(&after, "new", 9).await], [2, 1]);
    }
}

async fn a_part_has_room_for_one_token_and_an_exact_rate() {
    let mut server = Server::start(&[]);
    let api = limiter(&server.store().replicas(7), "2/h");
    server.kill();
    assert!(
        matches!(api.acquire("key", 2).await, Err(RedisError::Unavailable(it)) if it.contains("part"))
    );
    assert!(matches!(api.try_acquire("key", 3).await, Err(RedisError::Denied(_))));
    let full_again = api.try_acquire("key", 1).await.unwrap().reset_after().unwrap();
    assert_eq!(full_again, Duration::from_secs(7 * 1_800));
}

async fn a_number_of_replicas_that_would_do_nothing_is_an_error() {
    let server = Server::start(&[]);
    for store in [server.store().replicas(0), server.store().replicas(3).on_outage(Outage::Allow)] {
        let error = RedisLimiter::new(&store, "test", "1/s".parse().unwrap()).unwrap_err();
        assert!(error.to_string().contains("number of replicas"));
    }
    let limit = "limit = [{ name = 'all', per = 'global', quota = '9/day' }]";
    let error = Config::from_toml(&format!("redis_replicas = 3\n{limit}")).unwrap_err();
    assert!(error.to_string().contains("redis_replicas"));
    let text = format!("redis = {:?}\nredis_replicas = 3\n{limit}", server.url());
    drop(server);
    let limits = Limits::new(Config::from_toml(&text).unwrap()).unwrap();
    assert_eq!(limits.client("all", "").take(1).await.unwrap().remaining(), 2);
}

async fn a_reset_elsewhere_ends_a_leases_refusal_and_a_local_pause() {
    let mut server = Server::start(&[]);
    let [ours, theirs] = [(); 2].map(|()| limiter(&server.store(), "100/s burst 360000").leased());
    ours.charge("key", 720_000).await.unwrap();
    assert_eq!(admitted(&ours, "key", 1).await, 0);
    theirs.reset("key").await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(admitted(&ours, "key", 1).await, 1);

    ours.pause_for("key", Duration::from_secs(3_600)).await.unwrap();
    theirs.reset("key").await.unwrap();
    assert_eq!(admitted(&ours, "key", 1).await, 1);
    server.kill();
    assert_eq!(admitted(&ours, "key", 50).await, 50);
}
