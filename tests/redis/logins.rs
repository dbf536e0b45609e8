//! Certificates, tokens that expire, and links that stay open.

use crate::client::eventually;
use crate::redis_server::free_port;
use crate::settings::use_every_operation;
use crate::{PATIENT, Server, admitted, clusters, limiter};
use atomic_limiter::http::{Config, Limits};
use atomic_limiter::{RedisCredentials, RedisError, RedisStore};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        a_client_certificate_and_an_own_authority_work_in_code_and_in_a_file,
        a_tls_cluster_that_redirects_to_addresses_is_checked_by_its_name_or_by_those,
        an_open_link_logs_in_again_with_each_new_token,
        a_token_that_is_turned_down_or_fails_to_come_is_asked_for_again,
        a_link_has_keepalive,
    ]
}

/// An authority, and certificates that it has signed.
struct Authority(PathBuf);

impl Authority {
    fn new(name: &str) -> Self {
        let authority = Self(Path::new(env!("CARGO_TARGET_TMPDIR")).join(name));
        std::fs::create_dir_all(&authority.0).unwrap();
        authority.sign("ca", "");
        authority
    }

    fn sign(&self, name: &str, options: &str) {
        let command = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -keyout {name}.key -out {name}.pem {options}"
        );
        let output =
            Command::new("openssl").args(command.split_whitespace()).current_dir(&self.0).output();
        assert!(output.expect("openssl is installed").status.success());
    }

    fn issue(&self, name: &str, host: &str) {
        let extensions = format!("-addext subjectAltName={host} -addext basicConstraints=CA:FALSE");
        self.sign(name, &format!("-CA ca.pem -CAkey ca.key {extensions}"));
    }

    fn path(&self, file: &str) -> String {
        self.0.join(file).display().to_string()
    }

    fn read(&self, file: &str) -> Vec<u8> {
        std::fs::read(self.path(file)).unwrap()
    }

    /// A server that shows this certificate and asks for the client's, and its port for TLS.
    fn server(&self, name: &str, settings: &[&str]) -> (Server, u16) {
        let port = free_port();
        let [key, certificate, ca] =
            [&format!("{name}.key"), &format!("{name}.pem"), "ca.pem"].map(|file| self.path(file));
        let tls = [
            ["--tls-port", &port.to_string()],
            ["--tls-key-file", &key],
            ["--tls-cert-file", &certificate],
            ["--tls-ca-cert-file", &ca],
        ];
        (Server::start(&[tls.as_flattened(), settings].concat()), port)
    }

    fn store(&self, url: &str) -> RedisStore {
        let store = RedisStore::open(url).unwrap().ca_certificates(self.read("ca.pem")).unwrap();
        store.client_certificate(self.read("client.pem"), self.read("client.key")).unwrap()
    }
}

async fn a_client_certificate_and_an_own_authority_work_in_code_and_in_a_file() {
    let authority = Authority::new("mutual");
    authority.issue("server", "IP:127.0.0.1");
    authority.issue("client", "DNS:client");
    let (_server, port) = authority.server("server", &[]);
    let url = format!("rediss://127.0.0.1:{port}");
    use_every_operation(authority.store(&url), "key").await;

    let open = || RedisStore::open(&url).unwrap().timeout(PATIENT);
    assert!(open().ca_certificates(authority.read("ca.pem")).unwrap().ping().await.is_err());
    let wrong_key = authority
        .store(&url)
        .client_certificate(authority.read("client.pem"), authority.read("ca.key"));
    assert!(matches!(wrong_key.unwrap().ping().await, Err(RedisError::Rejected(_))));
    assert!(open().ca_certificates("not a certificate").unwrap_err().to_string().contains("PEM"));
    let plain = RedisStore::open("redis://127.0.0.1").unwrap();
    assert!(
        plain.ca_certificates(authority.read("ca.pem")).unwrap_err().to_string().contains("rediss")
    );

    let saved = String::from_utf8(authority.read("ca.pem")).unwrap().replace('\n', "\r\n");
    std::fs::write(authority.path("windows.pem"), format!("\u{feff}{saved}")).unwrap();
    let load = |files: &[(&str, &str)]| {
        let fields = files
            .iter()
            .map(|(field, file)| format!("redis_{field}_file = {:?}\n", authority.path(file)));
        let limit = "limit = [{ name = 'all', per = 'global', quota = '3 total' }]";
        Config::from_toml(&format!(
            "redis = {url:?}\nredis_timeout_ms = 20_000\n{}{limit}",
            String::from_iter(fields)
        ))
    };
    let config = load(&[("ca", "windows.pem"), ("cert", "client.pem"), ("key", "client.key")]);
    Limits::new(config.unwrap()).unwrap().ping().await.unwrap();
    for (files, cause) in [
        (&[("cert", "client.pem")][..], "set both"),
        (&[("ca", "missing.pem")], "missing.pem"),
        (&[("ca", "client.key")], "redis_ca_file"),
        (&[("cert", "client.pem"), ("key", "client.pem")], "private key"),
    ] {
        let error = load(files).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

async fn a_tls_cluster_that_redirects_to_addresses_is_checked_by_its_name_or_by_those() {
    let authority = Authority::new("cluster");
    authority.issue("client", "DNS:client");
    for (name, host) in
        [("name", "DNS:localhost"), ("address", "IP:127.0.0.1"), ("other", "DNS:other")]
    {
        authority.issue(name, host);
    }
    for (second, works) in [("name", true), ("address", true), ("other", false)] {
        let settings = [&clusters::SETTINGS[..], &["--tls-cluster", "yes"]].concat();
        let (first, port) = authority.server("name", &settings);
        let (second, _) = authority.server(second, &settings);
        let _nodes = clusters::join([first, second], 2, Some(port)).await;
        let outcome =
            authority.store(&format!("rediss://localhost:{port}")).timeout(PATIENT).ping().await;
        match outcome {
            Ok(()) => assert!(works),
            Err(error) => assert!(!works && error.to_string().contains("certificate"), "{error}"),
        }
    }
}

/// A store that logs in with whatever the mutex holds.
fn with_token(
    server: &Server,
    token: &Arc<Mutex<Result<(&'static str, &'static str), &'static str>>>,
    lifetime: Duration,
) -> RedisStore {
    let token = token.clone();
    let fetch = move || {
        let token = *token.lock().unwrap();
        async move { token.map(|(user, password)| RedisCredentials::new(user, password, lifetime)) }
    };
    server.store().credentials(fetch).unwrap()
}

async fn an_open_link_logs_in_again_with_each_new_token() {
    let server = Server::start(&[]);
    for user in ["first", "second"] {
        server.run::<()>(&["ACL", "SETUSER", user, "on", ">secret", "~*", "+@all"]);
    }
    let token = Arc::new(Mutex::new(Ok(("first", "secret"))));
    let store = with_token(&server, &token, Duration::from_millis(600));
    let stock = limiter(&store, "5 total");
    assert_eq!(admitted(&stock, "key", 2).await, 2);
    let link_of = |user: &str| {
        let links = server.run::<String>(&["CLIENT", "LIST"]);
        let link = links.lines().find(|link| link.contains(&format!(" user={user} ")))?;
        link.split(' ').next().map(String::from)
    };
    let link = link_of("first").unwrap();
    *token.lock().unwrap() = Ok(("second", "secret"));
    eventually(async || link_of("second").as_ref() == Some(&link)).await;
    server.run::<()>(&["ACL", "DELUSER", "first"]);
    assert_eq!((admitted(&stock, "key", 5).await, store.failures()), (3, 0));
    let shown = format!("{store:?} {:?}", RedisCredentials::new("user", "secret", PATIENT));
    assert!(!shown.contains("secret"));
}

async fn a_token_that_is_turned_down_or_fails_to_come_is_asked_for_again() {
    let server = Server::start(&["--requirepass", "secret"]);
    let token = Arc::new(Mutex::new(Err("the issuer is down")));
    let store = with_token(&server, &token, Duration::MAX);
    let says = async |text| store.ping().await.is_err_and(|error| error.to_string().contains(text));
    assert!(says("unavailable: no credentials: the issuer is down").await);
    *token.lock().unwrap() = Ok(("default", "stale"));
    eventually(async || says("WRONGPASS").await).await;
    *token.lock().unwrap() = Ok(("default", "secret"));
    eventually(async || store.ping().await.is_ok()).await;

    let both = RedisStore::open("redis://:secret@127.0.0.1").unwrap();
    let error = both.credentials(async || Err("unused")).unwrap_err();
    assert!(error.to_string().contains("would do nothing"));
}

/// Linux lists each socket's running timer, and the second kind is that of keepalive.
async fn a_link_has_keepalive() {
    if !cfg!(target_os = "linux") {
        return;
    }
    let server = Server::start(&[]);
    let store = server.store();
    store.ping().await.unwrap();
    let peer = format!("0100007F:{:04X}", server.port);
    eventually(async || {
        let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let mut sockets = sockets.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        sockets.any(|fields| fields[2] == peer && fields[5].starts_with("02:"))
    })
    .await;
}
