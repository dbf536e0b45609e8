//! The limiter that shares one rate between keys.

use super::backend::{Backend, check_target};
use super::reserve::{OF_USE, Priority};
use super::work::Work;
use crate::bucket::{Denied, Level, Operation, Receipt, Reserve, Status};
use crate::clock::Clock;
use crate::limiter::{Key, KeyedLimiter, RateLimiter};
use crate::quota::{Quota, QuotaError};
use crate::wait::BucketAccess;
use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// One rate that all keys share, for guarding a backend. While there is room, any key may use all of it. Under overload
/// the heaviest keys and the lowest [`Priority`] are refused first. Nobody queues.
///
/// ```
/// use atomic_limiter::{Clock, FairLimiter, Quota};
///
/// let disk = FairLimiter::<String>::with_clock(Quota::per_second(100), Clock::manual())?;
/// while disk.try_acquire("compaction", 1).is_ok() {}
/// assert!(disk.try_acquire("a reader", 1).is_ok());
/// # Ok::<(), atomic_limiter::QuotaError>(())
/// ```
///
/// All keys together never get more than the quota. A take is lock-free, but for a key's first, as in a
/// [`KeyedLimiter`]. A key is held only while it has recent use.
pub struct FairLimiter<K> {
    backend: Arc<Backend>,
    recent_use: Arc<KeyedLimiter<K>>,
    /// Whether there is a high class to keep tokens for. It only picks a reserve, so `Relaxed` is enough.
    has_high: AtomicBool,
}

impl<K> FairLimiter<K> {
    /// Shares `quota` between all keys.
    ///
    /// # Errors
    /// If the quota is neither a steady rate nor `unlimited`, or has a burst of one.
    pub fn new(quota: Quota) -> Result<Self, QuotaError> {
        Self::with_clock(quota, Clock::default())
    }

    /// [`new`](Self::new) on another clock.
    ///
    /// # Errors
    /// As [`new`](Self::new).
    pub fn with_clock(quota: Quota, clock: Clock) -> Result<Self, QuotaError> {
        check_quota(quota, true)?;
        Ok(Self::around(RateLimiter::with_clock(quota, clock).into()))
    }

    /// Its keys have the bucket's time, so that one reading of the clock serves for both.
    pub(crate) fn around(bucket: Arc<RateLimiter>) -> Self {
        Self {
            recent_use: KeyedLimiter::on(OF_USE, bucket.stopwatch().twin()).into(),
            backend: Backend::new(bucket).into(),
            has_high: AtomicBool::new(false),
        }
    }

    /// Holds at most so many keys, instead of five million. Past that, a new key replaces one that has used little.
    #[must_use]
    pub fn max_keys(self, keys: usize) -> Self {
        self.recent_use.set_max_keys(keys);
        self
    }

    /// Makes the rate follow the backend, with the quota as the most that it will try. Time each piece of work with
    /// [`begin`](Self::begin). While the mean latency is over `target`, the rate is set just below what the backend
    /// completes. Otherwise it grows for as long as takes are refused.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// # use std::time::Duration;
    /// # fn run_query() {}
    /// let database = FairLimiter::<u64>::new(Quota::per_second(5_000))?.target_latency(Duration::from_millis(50))?;
    /// if database.try_acquire(&7, 1).is_ok() {
    ///     let work = database.begin(1);
    ///     run_query();
    ///     work.finish();
    /// }
    /// # Ok::<(), QuotaError>(())
    /// ```
    ///
    /// # Errors
    /// If the target is zero or over an hour.
    pub fn target_latency(self, target: Duration) -> Result<Self, QuotaError> {
        check_target(target)?;
        self.backend.configure(self.quota(), Some(target));
        Ok(self)
    }

    /// Starts to time work that has taken `n` tokens. With no [target](Self::target_latency) it does nothing.
    pub fn begin(&self, n: u64) -> Work {
        Work::begin(&self.backend, n)
    }

    /// The quota that it was given.
    pub fn quota(&self) -> Quota {
        self.backend.settings().0
    }

    /// Changes that quota, by the rule of [`RateLimiter::set_quota`]. A lower rate that it has learnt stays in force.
    ///
    /// # Errors
    /// As [`new`](Self::new).
    pub fn set_quota(&self, quota: Quota) -> Result<(), QuotaError> {
        check_quota(quota, true)?;
        self.backend.configure(quota, self.backend.settings().1);
        Ok(())
    }

    /// The rate in force, in tokens a second. Only a target makes it lower than the quota's.
    #[must_use]
    pub fn rate(&self) -> f64 {
        self.backend.rate()
    }

    /// The shared bucket, with nothing set aside.
    #[must_use]
    pub fn status(&self) -> Status {
        self.backend.bucket().status()
    }

    /// How many keys are held.
    #[must_use]
    pub fn len(&self) -> usize {
        self.recent_use.len()
    }

    /// Whether no key is held.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    fn reserve_of(&self, priority: Priority, for_use: u64) -> Reserve {
        let has_high = self.has_high.load(Relaxed);
        if priority == Priority::High && !has_high {
            self.has_high.store(true, Relaxed);
        }
        self.backend.reserve(priority.reserve(has_high, for_use))
    }
}

impl<K: Hash + Eq + Clone + Send + Sync + 'static> FairLimiter<K> {
    /// Takes `n` tokens for this key at the normal priority, or none.
    ///
    /// # Errors
    /// If that would leave too few for lighter keys and higher classes. The retry time is when there would be enough, if
    /// nobody else took any.
    #[inline(always)]
    pub fn try_acquire<Q>(&self, key: &Q, n: u64) -> Result<Status, Denied>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.try_acquire_as(key, n, Priority::Normal)
    }

    /// [`try_acquire`](Self::try_acquire) in another class. Tokens are kept for the high class from its first take on.
    ///
    /// # Errors
    /// As [`try_acquire`](Self::try_acquire).
    #[inline(always)]
    pub fn try_acquire_as<Q>(&self, key: &Q, n: u64, priority: Priority) -> Result<Status, Denied>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.take_for(self.recent_use.key(key), n, priority).map(|(status, _)| status)
    }

    /// Reads the key's use, takes from the shared bucket, and adds to the use only if that has passed. So a flood of
    /// refusals writes nothing. Two takes of one key may read the same use, which only blurs its share for a moment.
    #[inline(always)]
    fn take_for<Q>(
        &self,
        key: Key<'_, K, Q>,
        n: u64,
        priority: Priority,
    ) -> Result<(Status, Receipt), Denied>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let bucket = self.backend.bucket();
        let word = bucket.load_word();
        let tried = key.try_look_and_adjust(
            #[inline(always)]
            |level| {
                let (reserve, adding) = self.plan(level, n, priority);
                let take = (n > 0).then_some(Operation::TakeLeaving(n, reserve))?;
                let outcome = match bucket.try_plain_from(word, level.elapsed, take) {
                    Some(outcome) => outcome,
                    None => bucket.try_plain(take)?,
                };
                match outcome {
                    Ok(_) => Some(((outcome, reserve), Some(adding()))),
                    // The burst in force may have to grow for it.
                    Err(shared) if n > 1 && n > shared.status().limit() => None,
                    Err(_) => Some(((outcome, reserve), None)),
                }
            },
        );
        match tried {
            Some((outcome, reserve)) => self.backend.answer(outcome, n, reserve),
            None => self.take_in_steps(key, n, priority),
        }
    }

    #[cold]
    #[inline(never)]
    fn take_in_steps(
        &self,
        key: impl BucketAccess,
        n: u64,
        priority: Priority,
    ) -> Result<(Status, Receipt), Denied> {
        let (reserve, adding) = self.plan(key.look().level, n, priority);
        let taken = self.backend.take(n, reserve)?;
        if n > 0 {
            key.adjust(adding());
        }
        Ok(taken)
    }

    /// What a take must leave if its key's use is at this level, and what adds the take to that use.
    #[inline(always)]
    fn plan(
        &self,
        level: Level,
        n: u64,
        priority: Priority,
    ) -> (Reserve, impl FnOnce() -> Operation) {
        let weights = self.backend.weights();
        let root = weights.root_of_use(level.missing());
        let reserve = self.reserve_of(priority, weights.reserve(root));
        (reserve, move || Operation::TakeUpTo(weights.time_for(root, n)))
    }
}

/// What only a server's limits need. A take with no key has no use of its own to count.
#[cfg(feature = "_http")]
impl<K: Hash + Eq + Clone + Send + Sync + 'static> FairLimiter<K> {
    /// One that shares this one's bucket and keys.
    pub(crate) fn successor(&self) -> Self {
        let has_high = AtomicBool::new(false);
        Self { backend: self.backend.clone(), recent_use: self.recent_use.clone(), has_high }
    }

    pub(crate) fn backend(&self) -> &Arc<Backend> {
        &self.backend
    }

    pub(crate) fn set_classes_and_cap(&self, has_high: bool, max_keys: usize) {
        self.has_high.store(has_high, Relaxed);
        self.recent_use.set_max_keys(max_keys);
    }

    pub(crate) fn take(
        &self,
        key: Option<&K>,
        n: u64,
        priority: Priority,
    ) -> Result<(Status, Receipt), Denied> {
        match key {
            Some(key) => self.take_for(self.recent_use.key(key), n, priority),
            None => self.backend.take(n, self.reserve_of(priority, 0)),
        }
    }

    /// The refusal that a take would get.
    pub(crate) fn refusal(&self, key: Option<&K>, n: u64, priority: Priority) -> Option<Denied> {
        let reserve = match key {
            Some(key) => self.plan(self.recent_use.key(key).look().level, n, priority).0,
            None => self.reserve_of(priority, 0),
        };
        self.backend.refusal(n, reserve)
    }
}

impl<K> fmt::Debug for FairLimiter<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FairLimiter")
            .field("quota", &self.quota())
            .field("rate", &self.rate())
            .field("len", &self.len())
            .finish()
    }
}

/// A bucket that `is_shared` out needs room for a reserve.
pub(crate) fn check_quota(quota: Quota, is_shared: bool) -> Result<(), QuotaError> {
    if !(quota.is_steady() || quota.is_unlimited()) || quota.burst == 0 {
        let reason =
            "fair shares, priorities and a target latency need a steady rate, such as \"1000/s\"";
        return Err(QuotaError::unfit(reason));
    }
    if is_shared && quota.burst < 2 {
        let reason = "fair shares and priorities need a burst above one, so that some of it can be kept back";
        return Err(QuotaError::unfit(reason));
    }
    Ok(())
}
