//! What the clones of a store share: a thread and its queue, a fallback, a ledger and a count of failures.

use super::call::CallQueue;
use super::caps::Caps;
use super::catch_up::catch_up;
use super::endpoint::Endpoint;
use super::failure::Failure;
use super::fallback::Fallback;
use super::keeper::Keeper;
use super::ledger::Ledger;
use super::router::route;
use crate::sync::{Mutex, locked};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, RwLock};

pub(super) struct Connection {
    pub(super) endpoint: Endpoint,
    /// Whether the keys may be on different servers. A plain URL turns this on when it finds a cluster or a proxy.
    /// It guards no other data.
    is_sharded: Arc<AtomicBool>,
    /// The ways to the thread, and the process that it is in. A forked process must start its own.
    thread: RwLock<Option<(u32, CallQueue, Keeper)>>,
    pub(super) fallback: Arc<Fallback>,
    pub(super) ledger: Arc<Ledger>,
    pub(super) caps: Caps,
    failures: Mutex<(u64, Option<Arc<str>>)>,
    /// Whether the latest call failed. It only decides what is logged.
    #[cfg(feature = "tracing")]
    is_failing: AtomicBool,
}

impl Connection {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        let fallback = Arc::new(Fallback::new());
        Self {
            is_sharded: Arc::new(endpoint.is_cluster.into()),
            endpoint,
            thread: RwLock::default(),
            ledger: Arc::new(Ledger::new(fallback.clock.clone())),
            fallback,
            caps: Caps::default(),
            failures: Mutex::default(),
            #[cfg(feature = "tracing")]
            is_failing: AtomicBool::new(false),
        }
    }

    pub(super) fn set_max_keys(&self, keys: usize) {
        self.fallback.set_max_keys(keys);
        self.ledger.set_max_keys(keys);
    }

    pub(super) fn is_sharded(&self) -> bool {
        self.is_sharded.load(Relaxed)
    }

    pub(super) fn queue(&self) -> Result<CallQueue, Failure> {
        self.visit_thread(|queue, _| queue.clone())
    }

    pub(super) fn thread(&self) -> Result<(CallQueue, Keeper), Failure> {
        self.visit_thread(|queue, keeper| (queue.clone(), keeper.clone()))
    }

    /// The thread starts at the first call.
    fn visit_thread<T>(&self, visit: impl Fn(&CallQueue, &Keeper) -> T) -> Result<T, Failure> {
        let process = std::process::id();
        let ours = |thread: Option<&(u32, CallQueue, Keeper)>| {
            thread.filter(|(owner, ..)| *owner == process).map(|(_, queue, it)| visit(queue, it))
        };
        if let Some(found) = ours(locked(self.thread.read()).as_ref()) {
            return Ok(found);
        }
        let mut current = locked(self.thread.write());
        if let Some(found) = ours(current.as_ref()) {
            return Ok(found);
        }
        if current.is_some() {
            self.ledger.clear();
        }
        // This fails only if the process has run out of threads or files.
        let (queue, keeper) = self.start_thread().map_err(|_| Failure::Overloaded)?;
        let found = visit(&queue, &keeper);
        // The parent's runtime may have been locked when this process was forked, so it is never touched.
        std::mem::forget(current.replace((process, queue, keeper)));
        Ok(found)
    }

    fn start_thread(&self) -> std::io::Result<(CallQueue, Keeper)> {
        let ledger = self.ledger.clone();
        let nudges = self.fallback.nudges.clone();
        let endpoint = self.endpoint.clone();
        let is_sharded = self.is_sharded.clone();
        // The runtime is made on its own thread, since tokio forbids dropping one in a user's task.
        let (report, started) = std::sync::mpsc::channel();
        std::thread::Builder::new().name("atomic-limiter-redis".into()).spawn(move || {
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let (queue, calls) =
                        CallQueue::new(ledger.clone(), nudges, runtime.handle().clone());
                    let (keeper, keeping) = Keeper::new();
                    runtime.spawn(catch_up(ledger, queue.downgrade()));
                    runtime.spawn(keeping);
                    let _ = report.send(Ok((queue, keeper)));
                    runtime.block_on(route(calls, endpoint, is_sharded));
                }
                Err(error) => _ = report.send(Err(error)),
            }
        })?;
        started.recv().map_err(std::io::Error::other)?
    }

    pub(super) fn failures(&self) -> (u64, Option<Arc<str>>) {
        locked(self.failures.lock()).clone()
    }

    pub(super) fn count_failure(&self, cause: &Arc<str>) {
        let mut failures = locked(self.failures.lock());
        *failures = (failures.0 + 1, Some(cause.clone()));
        #[cfg(feature = "metrics")]
        metrics::counter!("atomic_limiter_redis_failures_total").increment(1);
        #[cfg(feature = "tracing")]
        if !self.is_failing.swap(true, Relaxed) {
            tracing::warn!(target: "atomic_limiter", cause = &**cause, "Redis is unavailable");
        }
    }

    /// What to call when a call that starts now is answered. There is nothing unless calls are failing.
    #[cfg(feature = "tracing")]
    pub(super) fn on_recovery(self: &Arc<Self>) -> Option<impl FnOnce() + use<>> {
        let connection = self.is_failing.load(Relaxed).then(|| self.clone())?;
        Some(move || {
            if connection.is_failing.swap(false, Relaxed) {
                tracing::info!(target: "atomic_limiter", "Redis is answering again");
            }
        })
    }
}
