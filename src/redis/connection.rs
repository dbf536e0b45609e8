//! A connection that keeps deadlines and replaces itself.
//!
//! The `redis` crate's own manager can hold a call for seconds, and does not reconnect after a
//! timeout or when its server has become a replica.

use super::error::RedisError;
use crate::sync::{Mutex, locked};
use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, Cmd, FromRedisValue, IntoConnectionInfo, RedisResult};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

/// Connecting runs in the background and may outlast a call's deadline, as a TLS handshake can.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// The least time between two connections.
const PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Connection {
    urls: Vec<String>,
    target: Target,
    state: watch::Sender<State>,
    failures: Mutex<(u64, Option<String>)>,
}

enum Target {
    Single(Box<Client>),
    Cluster(Box<ClusterClient>),
}

#[derive(Clone)]
pub(super) enum Link {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

struct State {
    link: Option<Link>,
    /// The attempts to connect that have ended. It also tells one link from the next.
    attempts: u64,
    /// While this is set and there is no link, calls fail at once instead of waiting for one.
    down: Option<String>,
    next_attempt: Instant,
}

impl Link {
    pub(super) async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        match self {
            Self::Single(link) => command.query_async(link).await,
            Self::Cluster(link) => command.query_async(link).await,
        }
    }
}

impl Connection {
    pub(super) fn new(urls: Vec<String>, is_cluster: bool) -> Result<Self, RedisError> {
        if urls.iter().any(|url| {
            url.split(':')
                .next()
                .is_some_and(|scheme| ["rediss", "valkeys"].contains(&&*scheme.to_lowercase()))
        }) {
            // Without a process default, rustls panics in a build that has two providers.
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        }
        let target = Self::target(&urls, is_cluster)
            .map_err(|error| RedisError::Invalid(format!("expected a URL such as redis://127.0.0.1:6379, with any password percent-encoded: {error}")))?;
        let state = State { link: None, attempts: 0, down: None, next_attempt: Instant::now() };
        Ok(Self { urls, target, state: watch::Sender::new(state), failures: Mutex::default() })
    }

    fn target(urls: &[String], is_cluster: bool) -> RedisResult<Target> {
        let tcp = TcpSettings::default().set_nodelay(true);
        if is_cluster {
            let builder = ClusterClient::builder(urls.iter().map(String::as_str)).tcp_settings(tcp);
            return builder
                .connection_timeout(CONNECT_TIMEOUT / 4)
                .retries(3)
                .min_retry_wait(5)
                .max_retry_wait(20)
                .build()
                .map(|client| Target::Cluster(client.into()));
        }
        let info = urls[0].as_str().into_connection_info()?;
        Client::open(info.set_tcp_settings(tcp)).map(|client| Target::Single(client.into()))
    }

    pub(super) fn is_cluster(&self) -> bool {
        matches!(self.target, Target::Cluster(_))
    }

    pub(super) fn has_same_target(&self, other: &Self) -> bool {
        self.urls == other.urls && self.is_cluster() == other.is_cluster()
    }

    pub(super) fn failures(&self) -> (u64, Option<String>) {
        locked(self.failures.lock()).clone()
    }

    pub(super) async fn ping(self: &Arc<Self>) -> Result<(), String> {
        self.call(
            CONNECT_TIMEOUT * 2,
            |mut link| async move { link.query(&redis::cmd("PING")).await },
        )
        .await
    }

    /// Runs `request` within `deadline`. It runs a second time if the link turns out to be closed,
    /// as an idle one often is.
    pub(super) async fn call<T, F>(
        self: &Arc<Self>,
        deadline: Duration,
        request: impl Fn(Link) -> F,
    ) -> Result<T, String>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let mut used = None;
        let tries = async {
            loop {
                let (link, number) = self.link().await?;
                let is_last = used.replace(number).is_some();
                let error = match request(link).await {
                    Ok(reply) => return Ok(reply),
                    Err(error) => error,
                };
                let try_again = !is_last && error.is_connection_dropped();
                self.give_up_on(Some(number), (!try_again).then(|| error.to_string()));
                if !try_again {
                    return Err(error.to_string());
                }
            }
        };
        let outcome = timeout(deadline, tries).await.unwrap_or_else(|_| {
            let cause = format!("no answer within {deadline:?}");
            self.give_up_on(used, Some(cause.clone()));
            Err(cause)
        });
        outcome.inspect_err(|cause| self.count_failure(cause))
    }

    pub(super) fn count_failure(&self, cause: &str) {
        let mut failures = locked(self.failures.lock());
        *failures = (failures.0 + 1, Some(cause.into()));
        #[cfg(feature = "metrics")]
        metrics::counter!("atomic_limiter_redis_failures_total").increment(1);
    }

    /// In an outage, only the call that starts an attempt waits for it.
    async fn link(self: &Arc<Self>) -> Result<(Link, u64), String> {
        let current = |state: &State| Some((state.link.clone()?, state.attempts));
        if let Some(link) = current(&self.state.borrow()) {
            return Ok(link);
        }
        let own_attempt = self.connect_if_due();
        let mut changes = self.state.subscribe();
        let is_settled = |state: &State| {
            state.link.is_some() || (state.down.is_some() && own_attempt != Some(state.attempts))
        };
        let state = changes.wait_for(is_settled).await.expect("the sender is ours");
        current(&state).ok_or_else(|| state.down.clone().unwrap_or_default())
    }

    /// Drops a failed link. A cluster's stays in use until there is a new one, since its other
    /// nodes may be well.
    fn give_up_on(self: &Arc<Self>, number: Option<u64>, down: Option<String>) {
        self.state.send_modify(|state| {
            if state.link.is_some() && (number != Some(state.attempts) || self.is_cluster()) {
                return;
            }
            if state.link.take().is_some() && down.is_none() {
                state.next_attempt = Instant::now();
            }
            state.down = down.or(state.down.take());
        });
        if self.is_cluster() {
            self.connect_if_due();
        }
    }

    /// Returns how many attempts had ended before the one that this starts.
    fn connect_if_due(self: &Arc<Self>) -> Option<u64> {
        let mut started = None;
        self.state.send_if_modified(|state| {
            if Instant::now() >= state.next_attempt {
                // If the task dies with its runtime, another call starts one after this.
                state.next_attempt = Instant::now() + CONNECT_TIMEOUT + PAUSE;
                started = Some(state.attempts);
            }
            false
        });
        started.inspect(|_| drop(tokio::spawn(Arc::clone(self).connect())))
    }

    async fn connect(self: Arc<Self>) {
        let attempt = async {
            let config = AsyncConnectionConfig::new()
                .set_connection_timeout(None)
                .set_response_timeout(None);
            match &self.target {
                Target::Single(client) => {
                    let mut link = Link::Single(
                        client.get_multiplexed_async_connection_with_config(&config).await?,
                    );
                    link.query::<()>(&redis::cmd("PING")).await.map(|()| link)
                }
                Target::Cluster(client) => client.get_async_connection().await.map(Link::Cluster),
            }
        };
        let outcome = match timeout(CONNECT_TIMEOUT, attempt).await {
            Ok(outcome) => outcome.map_err(|error| error.to_string()),
            Err(_) => Err(format!("no connection within {CONNECT_TIMEOUT:?}")),
        };
        self.state.send_modify(|state| {
            state.attempts += 1;
            state.next_attempt = Instant::now() + PAUSE;
            state.down = outcome.as_ref().err().cloned();
            state.link = outcome.ok().or(state.link.take());
        });
    }
}
