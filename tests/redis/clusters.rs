use crate::client::{self, eventually};
use crate::frameworks::{Framework, serve, transparent};
use crate::settings::use_every_operation;
use crate::{PATIENT, Server, admitted, limiter};
use atomic_limiter::http::{Config, Limits};
use atomic_limiter::{Outage, Quota, RedisError, RedisLimiter, RedisStore};
use futures_util::future::join_all;
use std::time::Duration;

pub const SETTINGS: [&str; 6] = [
    "--cluster-enabled",
    "yes",
    "--cluster-node-timeout",
    "2000",
    "--repl-diskless-sync-delay",
    "0",
];

/// The first `shards` nodes share the slots evenly, and the rest have none.
async fn cluster<const N: usize>(shards: usize) -> [Server; N] {
    join([(); N].map(|()| Server::start(&SETTINGS)), shards, None).await
}

/// Under TLS, the others meet the first node at its port for that.
pub async fn join<const N: usize>(
    nodes: [Server; N],
    shards: usize,
    tls_port: Option<u16>,
) -> [Server; N] {
    for (shard, node) in nodes[..shards].iter().enumerate() {
        let slots = 16_384 * shard / shards..16_384 * (shard + 1) / shards;
        let slots: Vec<_> = slots.map(|slot| slot.to_string()).collect();
        let slots = slots.iter().map(String::as_str);
        node.run::<()>(&["CLUSTER", "ADDSLOTS"].into_iter().chain(slots).collect::<Vec<_>>());
    }
    for node in &nodes[1..] {
        node.run::<()>(&[
            "CLUSTER",
            "MEET",
            "127.0.0.1",
            &tls_port.unwrap_or(nodes[0].port).to_string(),
        ]);
    }
    let known = format!("cluster_known_nodes:{N}");
    eventually(async || {
        all_say(&nodes, "INFO", "cluster_state:ok")
            && all_say(&nodes, "INFO", &known)
            && !nodes.iter().any(|node| all_say(std::slice::from_ref(node), "NODES", "handshake"))
    })
    .await;
    nodes
}

fn all_say(nodes: &[Server], command: &str, text: &str) -> bool {
    nodes.iter().all(|node| node.run::<String>(&["CLUSTER", command]).contains(text))
}

fn id(node: &Server) -> String {
    node.run(&["CLUSTER", "MYID"])
}

/// A URL for the documented user, which is added to every node.
fn as_documented_user(nodes: &[Server]) -> String {
    let logins: Vec<_> = nodes.iter().map(Server::add_documented_user).collect();
    format!("redis://{}127.0.0.1:{}", logins[0], nodes[0].port)
}

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![
        a_cluster_spreads_keys_takes_all_or_nothing_and_fails_over,
        a_config_file_can_name_a_cluster,
        a_plain_url_finds_out_that_it_has_a_cluster,
        a_node_that_is_down_is_an_outage_for_its_own_keys_alone,
        every_operation_works_while_its_slot_moves,
        a_ping_finds_a_wrong_setting_on_any_node,
        a_listed_node_that_has_left_the_cluster_is_passed_over,
        a_redirect_passes_when_every_link_was_closed_as_idle,
        requests_wait_for_two_limits_in_a_cluster,
    ]
}

async fn a_cluster_spreads_keys_takes_all_or_nothing_and_fails_over() {
    let mut nodes = cluster::<4>(3).await;
    nodes[3].run::<()>(&["CLUSTER", "REPLICATE", &id(&nodes[0])]);
    eventually(async || {
        all_say(&nodes, "NODES", "slave")
            && nodes[3].run::<String>(&["INFO"]).contains("master_link_status:up")
    })
    .await;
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
    assert!(nodes[..3].iter().all(|node| node.run::<i64>(&["DBSIZE"]) > 10));

    eventually(async || nodes[0].run::<i64>(&["DBSIZE"]) == nodes[3].run::<i64>(&["DBSIZE"])).await;
    nodes[0].signal("STOP");
    let user =
        limiter(&store.timeout(Duration::from_millis(300)).on_outage(Outage::Refuse), "2/day");
    for key in &keys {
        eventually(async || matches!(user.try_acquire(key, 1).await, Err(RedisError::Denied(_))))
            .await;
    }
    nodes[0].kill();
}

async fn a_config_file_can_name_a_cluster() {
    let nodes = cluster::<3>(3).await;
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

async fn a_plain_url_finds_out_that_it_has_a_cluster() {
    let (one, two) = tokio::join!(cluster::<1>(1), cluster::<2>(2));
    for nodes in [&one[..], &two] {
        let url = as_documented_user(nodes);
        let store = RedisStore::open(&url).unwrap().timeout(PATIENT);
        let user = limiter(&store, "1/day");
        let all = RedisLimiter::new(&store, "all", Quota::total(300)).unwrap();
        let buy = async |buyer: usize| {
            let takes = [(&user, &*buyer.to_string(), 1), (&all, "", 1)];
            RedisLimiter::try_acquire_all(takes).await.is_ok()
        };
        let sold = join_all((0..1_000).map(buy)).await.into_iter().filter(|sold| *sold).count();
        let unspent =
            join_all((0..1_000).map(async |buyer| admitted(&user, &buyer.to_string(), 1).await));
        assert_eq!((sold, unspent.await.iter().sum(), store.failures()), (300, 700usize, 0));
        use_every_operation(RedisStore::open(&url).unwrap(), "open").await;
        use_every_operation(RedisStore::cluster([&url]).unwrap(), "cluster").await;
        assert!(nodes.iter().all(Server::has_denied_nothing));
    }
}

async fn a_node_that_is_down_is_an_outage_for_its_own_keys_alone() {
    let mut nodes = cluster::<2>(2).await;
    nodes[1].run::<()>(&["CONFIG", "SET", "cluster-require-full-coverage", "no"]);
    nodes[1].run::<()>(&["CONFIG", "SET", "cluster-node-timeout", "600000"]);
    let open = || RedisStore::cluster(nodes.iter().map(Server::url)).unwrap();
    let [warm, cold] =
        [(); 2].map(|()| limiter(&open().timeout(Duration::from_secs(2)), "9 total"));
    let sales = async |stock: &RedisLimiter| {
        let takes = (0..200).map(async |key| stock.try_acquire(key.to_string(), 1).await);
        join_all(takes).await.into_iter().flatten().count() as i64
    };
    assert_eq!(sales(&warm).await, 200);
    let on_second: i64 = nodes[1].run(&["DBSIZE"]);
    nodes[0].signal("STOP");
    assert_eq!([sales(&warm).await, sales(&warm).await], [on_second; 2]);
    nodes[0].kill();
    assert_eq!([sales(&warm).await, sales(&cold).await], [on_second; 2]);
}

async fn every_operation_works_while_its_slot_moves() {
    let nodes = cluster::<2>(1).await;
    let [from, to] = &nodes;
    let store = RedisStore::cluster([as_documented_user(&nodes)]).unwrap().timeout(PATIENT);
    let stock = limiter(&store, "100 total");
    let key = stock.redis_key("key");
    let slot = from.run::<i64>(&["CLUSTER", "KEYSLOT", &key]).to_string();
    let mut left = 100;
    let mut take_and_refund = async || {
        stock.try_acquire("key", 10).await.unwrap();
        stock.refund("key", 3).await.unwrap();
        left -= 7;
        assert_eq!(stock.status("key").await.unwrap().remaining(), left);
    };
    take_and_refund().await;
    to.run::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(from)]);
    from.run::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(to)]);
    take_and_refund().await;
    for key in from.run::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "9"]) {
        from.run::<()>(&["MIGRATE", "127.0.0.1", &to.port.to_string(), &key, "0", "5000"]);
    }
    take_and_refund().await;
    for node in [to, from] {
        node.run::<()>(&["CLUSTER", "SETSLOT", &slot, "NODE", &id(to)]);
    }
    take_and_refund().await;
    assert!(store.failures() == 0 && nodes.iter().all(Server::has_denied_nothing));
}

async fn a_ping_finds_a_wrong_setting_on_any_node() {
    let nodes = cluster::<3>(3).await;
    for node in &nodes {
        node.run::<()>(&["ACL", "SETUSER", "default", "-@scripting"]);
        assert!(matches!(nodes[0].store().ping().await, Err(RedisError::Rejected(_))));
        node.run::<()>(&["ACL", "SETUSER", "default", "+@scripting"]);
    }
    nodes[0].store().ping().await.unwrap();
}

async fn a_listed_node_that_has_left_the_cluster_is_passed_over() {
    let nodes = cluster::<2>(2).await;
    let removed = Server::start(&SETTINGS);
    let store = RedisStore::cluster([removed.url(), nodes[0].url()]).unwrap().timeout(PATIENT);
    let stock = limiter(&store, "1 total");
    for key in 0..100 {
        assert_eq!(admitted(&stock, &key.to_string(), 2).await, 1);
    }
    assert_eq!((store.ping().await, store.failures()), (Ok(()), 0));
    let alone = limiter(&removed.store(), "1 total").try_acquire("key", 1).await;
    assert!(matches!(alone, Err(RedisError::Unavailable(cause)) if cause.contains("CLUSTERDOWN")));
}

async fn a_redirect_passes_when_every_link_was_closed_as_idle() {
    let nodes = cluster::<3>(3).await;
    let store = nodes[0].store();
    store.ping().await.unwrap();
    let stock = limiter(&store, "5 total");
    for key in (0..30).map(|key| key.to_string()) {
        for node in &nodes {
            node.run::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
        }
        stock.charge(&key, 2).await.unwrap();
        assert_eq!(stock.try_acquire(&key, 1).await.unwrap().remaining(), 2);
    }
    assert_eq!(store.failures(), 0);
}

async fn requests_wait_for_two_limits_in_a_cluster() {
    let nodes = cluster::<2>(2).await;
    crate::waits::two_limits_delay_and_refuse_nobody(nodes[0].store()).await;
}
