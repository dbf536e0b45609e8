//! Credentials that come from the program, and are fetched again before they expire.

use super::failure::Failure;
use futures_util::{Stream, stream};
use redis::{BasicAuth, RedisResult, StreamingCredentialsProvider};
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

/// The longest that the program may take to give credentials.
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);

/// The least time between two fetches, however short a lifetime is and however often a server refuses.
const LEAST_REST: Duration = Duration::from_millis(250);

/// The time between two tries when it gives none.
const RETRY: Duration = Duration::from_secs(1);

/// A user and a password or token, for [`RedisStore::credentials`](crate::RedisStore::credentials). Its `Debug`
/// output does not show the password.
#[derive(Clone)]
pub struct RedisCredentials {
    login: BasicAuth,
    lifetime: Duration,
}

pub(super) type Fetch = dyn Fn() -> Pin<Box<dyn Future<Output = Result<RedisCredentials, String>> + Send>>
    + Send
    + Sync;

/// The latest credentials that the program gave. It holds an error only until there have been some.
#[derive(Clone)]
pub(super) struct LatestCredentials {
    latest: watch::Receiver<Option<Result<BasicAuth, Failure>>>,
    doubts: Arc<Notify>,
}

impl RedisCredentials {
    /// Credentials that will work for `lifetime` from now. The store asks for new ones when half of that has gone.
    /// A server that has only a password calls its user `default`.
    pub fn new(user: impl Into<String>, password: impl Into<String>, lifetime: Duration) -> Self {
        Self { login: BasicAuth::new(user.into(), password.into()), lifetime }
    }
}

impl fmt::Debug for RedisCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisCredentials")
            .field("user", &self.login.username())
            .field("lifetime", &self.lifetime)
            .finish_non_exhaustive()
    }
}

impl LatestCredentials {
    /// Starts the task that fetches them.
    pub(super) fn start(fetch: Arc<Fetch>) -> Self {
        let (sender, latest) = watch::channel(None);
        let doubts = Arc::new(Notify::new());
        let credentials = Self { latest, doubts: doubts.clone() };
        tokio::spawn(async move {
            loop {
                let rest = match fetch_once(fetch.clone()).await {
                    Ok(RedisCredentials { login, lifetime }) => {
                        sender.send_replace(Some(Ok(login)));
                        lifetime / 2
                    }
                    Err(failure) => {
                        if !matches!(*sender.borrow(), Some(Ok(_))) {
                            sender.send_replace(Some(Err(failure)));
                        }
                        RETRY
                    }
                };
                sleep(LEAST_REST).await;
                let _ = timeout(rest.saturating_sub(LEAST_REST), doubts.notified()).await;
            }
        });
        credentials
    }

    /// Waits for the program's first answer.
    pub(super) async fn wait(&self) -> Result<(), Failure> {
        let latest = self.latest.clone().wait_for(Option::is_some).await.map(|it| it.clone());
        latest.ok().flatten().ok_or_else(Failure::stopped)?.map(drop)
    }

    /// Has new ones fetched soon, since a server has turned a link away.
    pub(super) fn doubt(&self) {
        self.doubts.notify_one();
    }
}

/// The client logs in with the first item, and again on the open link with each later one.
impl StreamingCredentialsProvider for LatestCredentials {
    fn subscribe(&self) -> Pin<Box<dyn Stream<Item = RedisResult<BasicAuth>> + Send>> {
        let mut latest = self.latest.clone();
        latest.mark_changed();
        Box::pin(stream::unfold(latest, async |mut latest| {
            latest.changed().await.ok()?;
            let login = latest.borrow_and_update().clone()?.ok()?;
            Some((Ok(login), latest))
        }))
    }
}

/// It runs as a task of its own, so that a panic in the program's code is only a failure.
async fn fetch_once(fetch: Arc<Fetch>) -> Result<RedisCredentials, Failure> {
    let cause = match tokio::spawn(async move { timeout(FETCH_TIMEOUT, fetch()).await }).await {
        Ok(Ok(Ok(credentials))) => return Ok(credentials),
        Ok(Ok(Err(cause))) => cause,
        Ok(Err(_)) => format!("none came within {FETCH_TIMEOUT:?}"),
        Err(_) => "the function panicked".into(),
    };
    #[cfg(feature = "tracing")]
    tracing::warn!(target: "atomic_limiter", cause, "no credentials for Redis");
    Err(Failure::Outage(format!("no credentials: {cause}").into()))
}
