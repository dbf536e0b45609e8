use crate::client;
use crate::example::{example, start};
use crate::redis_server::free_port;
use crate::{PATIENT, Server, admitted, limiter};
use atomic_limiter::{RedisError, RedisStore};
use std::path::Path;
use std::process::Command;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        a_password_works_and_shows_nowhere,
        tls_works_and_checks_the_certificate,
        two_flash_sale_servers_sell_exactly_the_total,
    ]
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
    let server = Server::start(&[
        "--tls-port",
        &port,
        "--tls-key-file",
        &key,
        "--tls-cert-file",
        &certificate,
        "--tls-auth-clients",
        "no",
    ]);
    let url = format!("rediss://{}127.0.0.1:{port}/1", server.add_documented_user());
    let unchecked = RedisStore::open(&url).unwrap().ping().await;
    assert!(matches!(unchecked, Err(RedisError::Rejected(cause)) if cause.contains("certificate")));
    let flags = ["--listen", "127.0.0.1:0", "--quota", "2 total", "--redis", &url];
    let sale = start(example("seckill").args(flags).env("SSL_CERT_FILE", &certificate));
    assert_eq!(client::admitted(5, sale.address, "/seckill", &[]).await, 2);
    assert!(server.has_denied_nothing());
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
