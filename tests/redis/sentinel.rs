//! A master, its replica and real Sentinels.

use crate::client::eventually;
use crate::redis_server::{free_port, program};
use crate::settings::use_every_operation;
use crate::{PATIENT, Server, admitted, limiter};
use atomic_limiter::http::{Config, Limits};
use atomic_limiter::{Outage, RedisError, RedisStore};
use std::process::Command;
use std::time::Duration;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        a_sentinel_url_works_in_code_and_in_a_file_past_a_dead_and_a_hung_sentinel,
        the_new_master_is_in_use_within_a_second_of_any_failover,
        a_wrong_sentinel_setting_names_its_cause_and_no_password,
    ]
}

fn sentinel(master: &Server, settings: &str) -> Server {
    Server::start_with(|port, folder| {
        let file = folder.join("sentinel.conf");
        let text = format!(
            "bind 127.0.0.1\nport {port}\nsentinel monitor main 127.0.0.1 {} 1
             sentinel down-after-milliseconds main 1000\n{settings}",
            master.port
        );
        std::fs::write(&file, text).unwrap();
        let mut command = Command::new(program().unwrap());
        command.arg(file).arg("--sentinel");
        command
    })
}

async fn a_sentinel_url_works_in_code_and_in_a_file_past_a_dead_and_a_hung_sentinel() {
    let master = Server::start(&[]);
    let login = master.add_documented_user();
    let [hung, good] = [(); 2].map(|()| sentinel(&master, "requirepass a/b"));
    hung.signal("STOP");
    let url = format!(
        " Redis+Sentinel://{login}127.0.0.1:{},127.0.0.1:{}, localhost:{}/main/2?sentinel_password=a%2Fb\n",
        free_port(),
        hung.port,
        good.port
    );
    use_every_operation(RedisStore::open(&url).unwrap(), "key").await;
    assert!(master.has_denied_nothing() && master.run::<String>(&["INFO"]).contains("db2:keys"));
    let text = format!(
        "redis = {url:?}\nredis_timeout_ms = 20_000\nlimit = [{{ name = 'all', per = 'global', quota = '3 total' }}]"
    );
    for left in [2, 1] {
        let limits = Limits::new(Config::from_toml(&text).unwrap()).unwrap();
        assert_eq!(limits.client("all", "").take(1).await.unwrap().remaining(), left);
    }
}

async fn the_new_master_is_in_use_within_a_second_of_any_failover() {
    let failover = async |how: &str| {
        let mut master = Server::start(&["--repl-diskless-sync-delay", "0"]);
        let replica = Server::start(&["--replicaof", "127.0.0.1", &master.port.to_string()]);
        eventually(async || replica.run::<String>(&["INFO"]).contains("master_link_status:up"))
            .await;
        let watcher = sentinel(&master, "");
        let url = format!("redis+sentinel://127.0.0.1:{}/main", watcher.port);
        let store = RedisStore::open(&url).unwrap().timeout(PATIENT).on_outage(Outage::Refuse);
        let stock = limiter(&store, "5 total");
        assert_eq!(admitted(&stock, "key", 2).await, 2);
        eventually(async || {
            let known = watcher.run::<Vec<Vec<String>>>(&["SENTINEL", "REPLICAS", "main"]);
            known.concat().contains(&"ok".into()) && replica.run::<u64>(&["DBSIZE"]) == 1
        })
        .await;
        match how {
            "planned" => watcher.run(&["SENTINEL", "FAILOVER", "main"]),
            "crash" => master.kill(),
            _ => master.signal("STOP"),
        }
        let named =
            || watcher.run::<(String, u16)>(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"]);
        eventually(async || named().1 == replica.port).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(admitted(&stock, "key", 5).await, 3, "{how}");
        assert_eq!(
            limiter(&replica.store(), "5 total").status("key").await.unwrap().remaining(),
            0
        );
    };
    tokio::join!(failover("planned"), failover("crash"), failover("hang"));
}

async fn a_wrong_sentinel_setting_names_its_cause_and_no_password() {
    let master = Server::start(&[]);
    let locked = sentinel(&master, "requirepass secret");
    for (port, rest, cause) in [
        (locked.port, "main", "sentinel_password"),
        (locked.port, "main?sentinel_password=secret2", "WRONGPASS"),
        (locked.port, "other?sentinel_password=secret", "No such master"),
        (master.port, "main", "unknown command"),
    ] {
        let store = RedisStore::open(&format!("redis+sentinel://127.0.0.1:{port}/{rest}")).unwrap();
        let error = store.timeout(PATIENT).ping().await.unwrap_err();
        let is_clear = |text: &str| text.contains(cause) && !text.contains("secret");
        assert!(matches!(&error, RedisError::Rejected(text) if is_clear(text)), "{error}");
    }
    for (url, cause) in [
        ("redis+sentinel://:secret@a:1,b:2", "master's name"),
        ("redis+sentinel://:secret/1@a:1/main", "percent-encoded"),
        ("redis+sentinel://:secret@/main", "1 to 32 Sentinels"),
        ("redis+sentinel://a:1/main?password=secret", "sentinel_password"),
        ("redis+sentinel://:secret@a:x/main", "expected a URL"),
        ("redis+sentinel://:secret@a:1/main/x", "database"),
    ] {
        let error = RedisStore::open(url).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("secret"), "{url}: {error}");
    }
    assert!(RedisStore::cluster(["redis+sentinel://a:1/main"]).is_err());
    RedisStore::open("redis+sentinel://a,[::1],[::1]:5/main").unwrap();
}
