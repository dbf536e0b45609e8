//! Three servers behind twemproxy, which Debian calls `nutcracker`. With none installed, these show as ignored.

use crate::client::eventually;
use crate::redis_server::free_port;
use crate::settings::use_every_operation;
use crate::{Server, admitted, limiter};
use atomic_limiter::{Outage, RedisLimiter, RedisStore};
use futures_util::future::join_all;
use std::process::Command;
use std::time::Duration;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let trials = crate::trials![
        a_stock_is_sold_once_behind_a_sharding_proxy,
        a_store_behind_a_proxy_recovers_from_a_stall_and_a_dead_server,
    ];
    trials.into_iter().map(|trial| trial.with_ignored_flag(program().is_none())).collect()
}

fn program() -> Option<&'static str> {
    let runs = |name: &&str| Command::new(name).arg("--version").output().is_ok();
    ["nutcracker", "/usr/sbin/nutcracker"].into_iter().find(runs)
}

fn proxy(shards: &[Server], settings: &str) -> Server {
    Server::start_with(|port, folder| {
        let servers =
            Vec::from_iter(shards.iter().map(|it| format!("    - 127.0.0.1:{}:1\n", it.port)));
        let text = format!(
            "pool:\n  listen: 127.0.0.1:{port}\n  redis: true\n  hash: md5\n  {settings}\n  servers:\n{}",
            servers.concat()
        );
        std::fs::write(folder.join("proxy.yml"), text).unwrap();
        let mut command = Command::new(program().unwrap());
        command.args(["-c", "proxy.yml", "-o", "log", "-a", "127.0.0.1", "-s"]);
        command.arg(free_port().to_string());
        command
    })
}

async fn a_stock_is_sold_once_behind_a_sharding_proxy() {
    for settings in ["", "hash_tag: \"{}\""] {
        let shards = [(); 3].map(|()| Server::start(&[]));
        let proxy = proxy(&shards, settings);
        let store = proxy.store();
        let user = limiter(&store, "9/day");
        let stock = RedisLimiter::new(&store, "stock", "100 total".parse().unwrap()).unwrap();
        let buyers = Vec::from_iter((0..600).map(|buyer| buyer.to_string()));
        let sales = buyers
            .iter()
            .map(|it| RedisLimiter::try_acquire_all([(&user, it, 1), (&stock, "", 1)]));
        assert_eq!(join_all(sales).await.into_iter().flatten().count(), 100);
        for buyer in &buyers[..30] {
            user.reset(buyer).await.unwrap();
            user.charge(buyer, 5).await.unwrap();
            user.refund(buyer, 1).await.unwrap();
            assert_eq!(user.status(buyer).await.unwrap().remaining(), 5);
        }
        for shard in &shards {
            let markers = shard.run::<Vec<String>>(&["KEYS", "*:refund:*"]);
            assert!(markers.iter().all(|marker| shard.run::<i64>(&["TTL", marker]) <= 60));
            assert!(shard.run::<u64>(&["DBSIZE"]) > 0);
        }
        use_every_operation(proxy.store().prefix("other"), "key").await;
        assert_eq!(store.failures(), 0);
    }
}

async fn a_store_behind_a_proxy_recovers_from_a_stall_and_a_dead_server() {
    let mut shards = [Server::start(&[])];
    let proxy = proxy(&shards, "");
    let store = RedisStore::open(&proxy.url()).unwrap().timeout(Duration::from_millis(300));
    let api = limiter(&store.on_outage(Outage::Refuse), "1000/s");
    let works = async || api.try_acquire("key", 1).await.is_ok();
    eventually(works).await;
    shards[0].signal("STOP");
    assert!(!works().await);
    shards[0].signal("CONT");
    eventually(works).await;
    shards[0].kill();
    let new = limiter(&proxy.store().on_outage(Outage::Allow), "1/day");
    assert_eq!(admitted(&new, "key", 3).await, 3);
    shards[0].restart();
    eventually(works).await;
}
