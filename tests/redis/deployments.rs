use crate::client::{self, eventually};
use crate::example::{example, start};
use crate::frameworks::{Framework, serve, transparent};
use crate::redis_server::free_port;
use crate::{PATIENT, Server, admitted, limiter};
use atomic_limiter::http::{Config, Limits};
use atomic_limiter::{Quota, RedisError, RedisLimiter, RedisStore};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

/// Three primaries, and a replica of the first.
async fn cluster() -> [Server; 4] {
    let settings = [
        "--cluster-enabled",
        "yes",
        "--cluster-node-timeout",
        "2000",
        "--repl-diskless-sync-delay",
        "0",
    ];
    let nodes = [(); 4].map(|()| Server::start(&settings));
    for (node, [first, last]) in
        nodes.iter().zip([["0", "5460"], ["5461", "10922"], ["10923", "16383"]])
    {
        node.run::<()>(&["CLUSTER", "ADDSLOTSRANGE", first, last]);
    }
    nodes[1..]
        .iter()
        .for_each(|node| node.run(&["CLUSTER", "MEET", "127.0.0.1", &nodes[0].port.to_string()]));
    let all_say = |command: [&str; 2], text: &str| {
        nodes.iter().all(|node| node.run::<String>(&command).contains(text))
    };
    eventually(async || all_say(["CLUSTER", "INFO"], "cluster_state:ok")).await;
    nodes[3].run::<()>(&["CLUSTER", "REPLICATE", &nodes[0].run::<String>(&["CLUSTER", "MYID"])]);
    eventually(async || {
        all_say(["CLUSTER", "NODES"], "slave")
            && nodes[3].run::<String>(&["INFO"]).contains("master_link_status:up")
    })
    .await;
    nodes
}

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        a_cluster_spreads_keys_takes_all_or_nothing_and_fails_over,
        a_config_file_can_name_a_cluster,
        a_password_works_and_shows_nowhere,
        tls_works_and_checks_the_certificate,
        two_flash_sale_servers_sell_exactly_the_total,
    ]
}

async fn a_cluster_spreads_keys_takes_all_or_nothing_and_fails_over() {
    let mut nodes = cluster().await;
    let store = RedisStore::cluster(nodes.iter().map(Server::url)).unwrap().timeout(PATIENT);
    let (user, all) =
        (limiter(&store, "2/day"), RedisLimiter::new(&store, "all", Quota::total(1_000)).unwrap());
    let keys: Vec<String> = (0..100).map(|key| key.to_string()).collect();
    for key in &keys {
        for turn in 0..3 {
            assert_eq!(
                RedisLimiter::try_acquire_all([(&all, "", 1), (&user, key, 1)]).await.is_ok(),
                turn < 2
            );
        }
        user.refund(key, 1).await.unwrap();
        assert_eq!(admitted(&user, key, 2).await, 1);
    }
    assert_eq!((all.status("").await.unwrap().remaining(), store.failures()), (800, 0));
    assert!(nodes.iter().all(|node| node.run::<i64>(&["DBSIZE"]) > 10));

    eventually(async || nodes[0].run::<i64>(&["DBSIZE"]) == nodes[3].run::<i64>(&["DBSIZE"])).await;
    nodes[0].signal("STOP");
    let user = limiter(
        &store.timeout(Duration::from_millis(300)).on_outage(atomic_limiter::Outage::Refuse),
        "2/day",
    );
    for key in &keys {
        eventually(async || matches!(user.try_acquire(key, 1).await, Err(RedisError::Denied(_))))
            .await;
    }
    nodes[0].kill();
}

async fn a_config_file_can_name_a_cluster() {
    let nodes = cluster().await;
    let text = format!(
        "redis_cluster = [{:?}]\nredis_timeout_ms = 20_000\nlimit = [{{ name = 'all', per = 'global', quota = '3 total' }}]",
        nodes[1].url()
    );
    for passes in [2, 1] {
        let limits = Limits::new(Config::from_toml(&text).unwrap()).unwrap();
        let address = serve(Framework::Axum, [limits, transparent()], Default::default());
        assert_eq!(client::admitted(2, address, "/", &[]).await, passes);
    }
}

async fn a_password_works_and_shows_nowhere() {
    let server = Server::start(&["--requirepass", "secret/1"]);
    let open = |password| {
        RedisStore::open(&format!("redis://:{password}@127.0.0.1:{}", server.port))
            .map(|store| store.timeout(PATIENT))
    };
    assert_eq!(admitted(&limiter(&open("secret%2F1").unwrap(), "2 total"), "key", 3).await, 2);
    let wrong = limiter(&open("secret2").unwrap(), "2 total");
    let shown = format!(
        "{wrong:?} {:?} {:?}",
        wrong.try_acquire("key", 1).await.unwrap_err(),
        open("secret/1").unwrap_err()
    );
    assert!(shown.contains("WRONGPASS") && !shown.contains("secret"), "{shown}");
}

async fn tls_works_and_checks_the_certificate() {
    let [key, certificate] = ["key.pem", "certificate.pem"]
        .map(|name| Path::new(env!("CARGO_TARGET_TMPDIR")).join(name).display().to_string());
    let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    Command::new("openssl")
        .args(request.split(' '))
        .args(["-keyout", &key, "-out", &certificate])
        .output()
        .expect("openssl is installed");
    let port = free_port().to_string();
    let _server = Server::start(&[
        "--tls-port",
        &port,
        "--tls-key-file",
        &key,
        "--tls-cert-file",
        &certificate,
        "--tls-auth-clients",
        "no",
    ]);
    let url = format!("rediss://127.0.0.1:{port}");
    assert!(
        RedisStore::open(&url)
            .unwrap()
            .ping()
            .await
            .unwrap_err()
            .to_string()
            .contains("certificate")
    );
    let flags = ["--listen", "127.0.0.1:0", "--quota", "2 total", "--redis", &url];
    let sale = start(example("seckill").args(flags).env("SSL_CERT_FILE", &certificate));
    assert_eq!(client::admitted(5, sale.address, "/seckill", &[]).await, 2);
}

async fn two_flash_sale_servers_sell_exactly_the_total() {
    let server = Server::start(&[]);
    let sales = [(); 2].map(|()| {
        start(example("seckill").args([
            "--listen",
            "127.0.0.1:0",
            "--quota",
            "100 total",
            "--redis",
            &server.url(),
        ]))
    });
    let sold = futures_util::future::join_all(
        sales.iter().map(|sale| client::admitted(90, sale.address, "/seckill", &[])),
    )
    .await;
    assert_eq!(sold.iter().sum::<usize>(), 100);
}
