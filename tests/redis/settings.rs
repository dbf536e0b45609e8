//! Permissions, and settings that are wrong. A wrong setting is not an outage.

use crate::client::{get, header};
use crate::frameworks::{FRAMEWORKS, serve, transparent};
use crate::{PATIENT, Server, admitted, limiter};
use atomic_limiter::http::{Config, Limits};
use atomic_limiter::{
    Outage, Quota, RedisConcurrencyLimiter, RedisError, RedisLimiter, RedisStore,
};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        the_documented_user_can_do_everything_through_each_kind_of_url,
        a_store_that_is_turned_away_refuses_with_the_cause_under_any_policy,
        a_wrong_password_in_a_file_passes_nobody_and_says_why,
        a_forbidden_prefix_fails_alone,
        a_replica_that_has_lost_its_master_is_an_outage_even_for_a_new_store,
        a_store_that_has_worked_falls_back_when_it_is_turned_away,
    ]
}

impl Server {
    /// Adds the user of docs/redis.md, and gives what goes before the host in its URLs.
    pub fn add_documented_user(&self) -> &'static str {
        let mut lines = include_str!("../../docs/redis.md").lines();
        let line = lines.find(|line| line.starts_with("ACL SETUSER")).unwrap();
        self.run::<()>(&line.split(' ').collect::<Vec<_>>());
        "limiter:PASSWORD@"
    }

    pub fn has_denied_nothing(&self) -> bool {
        self.run::<Vec<redis::Value>>(&["ACL", "LOG"]).is_empty()
    }
}

/// Runs each operation once, and checks its answer.
pub async fn use_every_operation(store: RedisStore, key: &str) {
    let store = store.timeout(PATIENT).on_outage(Outage::Refuse);
    let (stock, hot) = (limiter(&store, "9 total"), Quota::per_second(1_000));
    let hot = RedisLimiter::new(&store, "hot", hot).unwrap().leased();
    store.ping().await.unwrap();
    assert_eq!(stock.try_acquire(key, 2).await.unwrap().remaining(), 7);
    let both = RedisLimiter::try_acquire_all([(&stock, key, 1), (&hot, "all", 1)]).await;
    assert_eq!(both.unwrap()[0].remaining(), 6);
    assert_eq!((stock.acquire_up_to(key, 9).await, stock.charge(key, 10).await), (Ok(6), Ok(1)));
    stock.refund(key, 12).await.unwrap();
    assert_eq!(stock.status(key).await.unwrap().remaining(), 3);
    stock.reset(key).await.unwrap();
    let paced = RedisLimiter::new(&store, "paced", "20/s burst 1".parse().unwrap()).unwrap();
    let waits = futures_util::future::join_all([(); 3].map(|()| paced.acquire(key, 1))).await;
    assert!(waits.into_iter().any(|status| !status.unwrap().waited().is_zero()));
    let cap = RedisConcurrencyLimiter::new(&store, "test", 2).unwrap();
    let permit = cap.try_acquire(key, 2).await.unwrap();
    assert!(matches!(cap.try_acquire(key, 1).await, Err(RedisError::Denied(_))));
    drop(permit);
    assert_eq!(cap.remaining(key).await, Ok(2));
    assert_eq!((admitted(&stock, key, 10).await, store.failures()), (9, 0));
}

async fn the_documented_user_can_do_everything_through_each_kind_of_url() {
    let server = Server::start(&["--unixsocket", "redis.sock"]);
    let (login, port) = (server.add_documented_user(), server.port);
    let folder = server.run::<Vec<String>>(&["CONFIG", "GET", "dir"]).remove(1);
    for url in [
        format!("redis://{login}127.0.0.1:{port}"),
        format!(" REDIS://{login}localhost:{port}/3\n"),
        format!("valkey://{login}127.0.0.1:{port}/?protocol=resp3"),
        format!("redis+unix://{folder}/redis.sock?user=limiter&pass=PASSWORD&db=2"),
    ] {
        use_every_operation(RedisStore::open(&url).unwrap(), &url).await;
    }
    assert!(server.has_denied_nothing());
}

async fn a_store_that_is_turned_away_refuses_with_the_cause_under_any_policy() {
    let server = Server::start(&[]);
    let replica = Server::start(&["--replicaof", "127.0.0.1", &server.port.to_string()]);
    let locked = Server::start(&["--requirepass", "secret"]);
    let without_auth = Server::start(&["--rename-command", "AUTH", ""]);
    for (user, rules) in [
        ("no-scripts", "~* +@all -@scripting"),
        ("no-writes", "~* +@all -set"),
        ("no-reads", "~* +@all -get"),
        ("no-keys", "~other:* +@all"),
    ] {
        let command = format!("ACL SETUSER {user} on >secret {rules}");
        server.run::<()>(&command.split(' ').collect::<Vec<_>>());
    }
    let with = |server: &Server, login: &str| server.url().replace("//", &format!("//{login}@"));
    for (url, cause) in [
        (with(&server, "no-scripts:secret"), "NOPERM"),
        (with(&server, "no-writes:secret"), "script"),
        (with(&server, "no-reads:secret"), "script"),
        (with(&server, "no-keys:secret"), "NOPERM"),
        (with(&locked, ":secret2"), "WRONGPASS"),
        (with(&without_auth, ":secret"), "unknown command"),
        (locked.url(), "NOAUTH"),
        (replica.url(), "READONLY"),
        (format!("{}/99", server.url()), "out of range"),
    ] {
        for outage in [Outage::Local, Outage::Allow, Outage::Refuse] {
            let store = RedisStore::open(&url).unwrap().timeout(PATIENT).on_outage(outage);
            let limiter = limiter(&store, "100/day");
            // A look works on a replica, and must not count as proof.
            let _ = limiter.status("key").await;
            for error in
                [limiter.try_acquire("key", 1).await.unwrap_err(), store.ping().await.unwrap_err()]
            {
                let is_clear = |text: &str| text.contains(cause) && !text.contains("secret");
                assert!(
                    matches!(&error, RedisError::Rejected(text) if is_clear(text)),
                    "{url}: {error:?}"
                );
            }
        }
    }
}

async fn a_wrong_password_in_a_file_passes_nobody_and_says_why() {
    let mut server = Server::start(&["--requirepass", "secret"]);
    let text = format!(
        "redis = 'redis://:secret2@127.0.0.1:{}'\nredis_timeout_ms = 20_000
         limit = [{{ name = 'all', per = 'global', quota = '100/day' }}]",
        server.port
    );
    let fleet = FRAMEWORKS.map(|framework| {
        let limits = Limits::new(Config::from_toml(&text).unwrap()).unwrap();
        serve(framework, [limits, transparent()], Default::default())
    });
    for is_dead in [false, true] {
        if is_dead {
            server.kill();
        }
        for address in fleet {
            let response = get(address, "/", &[]).await;
            assert!(
                response.status() == 503 && response.body().contains("WRONGPASS"),
                "{response:?}"
            );
            assert!(!response.body().contains("secret"));
            let response = get(address, "POST /", &[("content-type", b"application/grpc")]).await;
            assert!(header(&response, "grpc-message").contains("WRONGPASS"));
        }
    }
}

async fn a_forbidden_prefix_fails_alone() {
    let server = Server::start(&[]);
    let url = server.url().replace("//", &format!("//{}", server.add_documented_user()));
    let store = RedisStore::open(&url).unwrap().timeout(PATIENT);
    let (good, bad) = (limiter(&store, "50 total"), limiter(&store.prefix("other"), "50/day"));
    good.try_acquire("key", 1).await.unwrap();
    let calls = (0..40).map(|turn| [&good, &bad][turn % 2].try_acquire("key", 1));
    for pair in futures_util::future::join_all(calls).await.chunks(2) {
        assert!(matches!(pair, [Ok(_), Err(RedisError::Rejected(_))]), "{pair:?}");
    }
}

async fn a_store_that_has_worked_falls_back_when_it_is_turned_away() {
    let server = Server::start(&[]);
    let store = server.store();
    let limiter = limiter(&store, "5/day");
    assert_eq!(admitted(&limiter, "key", 2).await, 2);
    server.run::<()>(&["ACL", "SETUSER", "default", "-@scripting"]);
    assert_eq!(admitted(&limiter, "key", 5).await, 3);
    assert!(store.last_failure().unwrap().contains("NOPERM"));
}

async fn a_replica_that_has_lost_its_master_is_an_outage_even_for_a_new_store() {
    let nowhere = crate::redis_server::free_port().to_string();
    let replica =
        Server::start(&["--replicaof", "127.0.0.1", &nowhere, "--replica-serve-stale-data", "no"]);
    let store = replica.store().on_outage(Outage::Allow);
    assert_eq!(admitted(&limiter(&store, "1/day"), "key", 3).await, 3);
    assert!(store.last_failure().unwrap().contains("MASTERDOWN"));
}
