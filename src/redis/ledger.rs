//! Use that Redis has not heard of, kept until it is back.
//!
//! Each token that an outage keeps from Redis is in just one place: a [`Due`] here, or a call that carries one.
//! A node sends a key's dues ahead of any other call on it, and a call that gets no answer puts its due back. If
//! that call may have run, the due keeps its marker, so that Redis makes it only once.

use super::buckets::Buckets;
use super::due::{Account, Due};
use crate::bucket::{Change, Settled, Stamp, Step};
use crate::clock::Clock;
use crate::limiter::keyed::DEFAULT_MAX_KEYS;
use crate::limiter::named::Digest;
use crate::quota::nanos;
use crate::sync::{Mutex, MutexGuard, locked};
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use tokio::sync::Notify;

pub(super) struct Ledger {
    /// It reads Unix time.
    clock: Clock,
    accounts: Mutex<Accounts>,
    /// Spares calls the lock. It is written under that lock, and a call that races with a new due may go either
    /// side of it, so `Relaxed` is enough.
    is_in_use: AtomicBool,
    /// The tokens of the charges and settlements that are queued or in flight.
    on_their_way: AtomicU64,
    /// Wakes the task that sends the dues of keys that no call comes for.
    pub(super) has_dues: Notify,
}

struct Accounts {
    /// A tree, so that it never stops to grow and can be walked a few keys at a time.
    by_bucket: BTreeMap<Digest, Vec<Due>>,
    /// The last bucket that a walk has reached.
    cursor: Digest,
    max_keys: usize,
    counts: LedgerCounts,
}

/// In tokens.
#[derive(Default)]
struct LedgerCounts {
    unsent: u64,
    dropped: u64,
}

/// It counts a call's tokens as unsent until it is dropped.
pub(super) struct OnItsWay {
    ledger: Arc<Ledger>,
    tokens: u64,
}

impl Ledger {
    pub(super) fn new(clock: Clock) -> Self {
        let (by_bucket, counts) = Default::default();
        let accounts = Accounts { by_bucket, cursor: 0, max_keys: DEFAULT_MAX_KEYS, counts };
        Self {
            clock,
            accounts: Mutex::new(accounts),
            is_in_use: false.into(),
            on_their_way: AtomicU64::new(0),
            has_dues: Notify::new(),
        }
    }

    pub(super) fn now(&self) -> u64 {
        nanos(self.clock.now())
    }

    /// A call that fails leaves its due here before it stops being on its way. So those are read first, and no
    /// token is missed between the two counts.
    pub(super) fn unsent(&self) -> u64 {
        let on_their_way = self.on_their_way.load(Acquire);
        on_their_way.saturating_add(self.lock().counts.unsent)
    }

    pub(super) fn dropped(&self) -> u64 {
        self.lock().counts.dropped
    }

    pub(super) fn on_its_way(self: &Arc<Self>, tokens: u64) -> OnItsWay {
        // A cost can change on the way, so none counts as zero. Nor can their sum overflow.
        let tokens = tokens.clamp(1, u32::MAX.into());
        self.on_their_way.fetch_add(tokens, Relaxed);
        OnItsWay { ledger: self.clone(), tokens }
    }

    pub(super) fn set_max_keys(&self, keys: usize) {
        self.lock().max_keys = keys;
    }

    /// Keeps a take or a charge of `n` tokens, of which the fallback has `counted` so many already. With a
    /// `marker`, Redis may have made it.
    pub(super) fn keep_use(&self, account: Account, n: u64, counted: u64, marker: Option<u64>) {
        let Buckets { quota, .. } = &*account.buckets;
        let now = self.now();
        if quota.is_unlimited() {
            return;
        }
        let change = Change::Charge { n, still_counted: 0 };
        let step = Step { stamp: Stamp::at_date(*quota, now), change };
        let used = account.used(counted);
        let kept = self.keep(Due::new(account, &step, used, now).sent_as(marker, true), step);
        if kept.tokens < n {
            self.lock().counts.drop_tokens(n - kept.tokens);
        }
    }

    /// Counts a step that will never be made, and gives what it came to.
    #[cfg(feature = "_http")]
    pub(super) fn lose(&self, step: Step) -> Settled {
        self.lock().counts.drop_tokens(step.change.tokens());
        Settled { tokens: 0, destination: crate::bucket::Destination::InForce }
    }

    /// Keeps a step that Redis has not made, in a due that has no tokens yet. It gives what the step should
    /// come to.
    pub(super) fn keep(&self, mut due: Due, step: Step) -> Settled {
        let mut accounts = self.lock();
        let now = self.now();
        if let Some(earlier) = accounts.remove_like(&due) {
            due = earlier.plus(due, now);
        }
        let settled = due.apply(step, now);
        self.insert(accounts, due, now);
        settled
    }

    /// Takes back a due that Redis has not answered for.
    pub(super) fn put_back(&self, mut due: Due) {
        let mut accounts = self.lock();
        let now = self.now();
        if let Some(later) = accounts.remove_like(&due) {
            // The later one began while this was in flight, and so did not know how much room it had.
            due = due.plus(later, now);
            accounts.counts.drop_tokens(due.cut_to_debt());
        }
        self.insert(accounts, due, now);
    }

    /// Hands out a bucket's dues, to be sent. They count as unsent until each is [closed](Self::close).
    pub(super) fn take(&self, bucket: Digest) -> Vec<Due> {
        if !self.is_in_use.load(Relaxed) {
            return Vec::new();
        }
        let mut accounts = self.lock();
        let mut dues = accounts.by_bucket.remove(&bucket).unwrap_or_default();
        accounts.counts.refill(&mut dues, self.now());
        self.is_in_use.store(!accounts.by_bucket.is_empty(), Relaxed);
        dues
    }

    /// Ends a due that was handed out. Redis will never count so many of its tokens, which are `lost`.
    pub(super) fn close(&self, due: &Due, lost: u64) {
        let counts = &mut self.lock().counts;
        counts.recount(due.counted, 0);
        counts.drop_tokens(lost);
    }

    pub(super) fn holds(&self, bucket: Digest) -> bool {
        self.is_in_use.load(Relaxed) && self.lock().by_bucket.contains_key(&bucket)
    }

    /// Up to so many of the keys that have dues. Each call goes on from where the last one stopped.
    pub(super) fn next_accounts(&self, count: usize) -> Vec<Account> {
        let mut accounts = self.lock();
        let now = self.now();
        let count = count.min(accounts.by_bucket.len());
        let found = (0..count).filter_map(|_| accounts.visit_next(now).cloned()).collect();
        self.is_in_use.store(!accounts.by_bucket.is_empty(), Relaxed);
        found
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lock().by_bucket.is_empty()
    }

    /// Forgets everything, in a process that was forked from the one that will send it.
    pub(super) fn clear(&self) {
        let mut accounts = self.lock();
        accounts.by_bucket.clear();
        let unsent = accounts.counts.unsent;
        accounts.counts.recount(unsent, 0);
        self.on_their_way.store(0, Relaxed);
    }

    fn insert(&self, mut accounts: MutexGuard<'_, Accounts>, mut due: Due, now: u64) {
        let bucket = due.bucket_id();
        if !accounts.by_bucket.contains_key(&bucket) {
            // Each new key looks at two others, so that those which have refilled do not pile up.
            (0..2).for_each(|_| _ = accounts.visit_next(now));
            if accounts.by_bucket.len() >= accounts.max_keys {
                accounts.counts.recount(due.counted, 0);
                return accounts.counts.drop_tokens(due.tokens());
            }
        }
        let Accounts { by_bucket, counts, .. } = &mut *accounts;
        let dues = by_bucket.entry(bucket).or_insert_with(|| Vec::with_capacity(1));
        counts.recount(due.counted, 0);
        due.counted = 0;
        dues.push(due);
        counts.refill(dues, now);
        if !self.is_in_use.swap(true, Relaxed) {
            self.has_dues.notify_one();
        }
    }

    fn lock(&self) -> MutexGuard<'_, Accounts> {
        locked(self.accounts.lock())
    }
}

impl Drop for OnItsWay {
    fn drop(&mut self) {
        self.ledger.on_their_way.fetch_sub(self.tokens, Release);
    }
}

/// What was never sent is lost with the store.
impl Drop for Ledger {
    fn drop(&mut self) {
        let counts = &mut self.lock().counts;
        counts.drop_tokens(counts.unsent);
        counts.recount(counts.unsent, 0);
    }
}

impl Accounts {
    /// Takes out the due that can be added to this one, if there is one.
    fn remove_like(&mut self, due: &Due) -> Option<Due> {
        let dues = self.by_bucket.get_mut(&due.bucket_id())?;
        Some(dues.remove(dues.iter().position(|other| other.is_like(due))?))
    }

    /// Brings the next key's dues up to date, and gives the key if it still has any.
    fn visit_next(&mut self, now: u64) -> Option<&Account> {
        let mut later = self.by_bucket.range((Excluded(self.cursor), Unbounded));
        self.cursor = *later.next().or(self.by_bucket.first_key_value())?.0;
        let dues = self.by_bucket.get_mut(&self.cursor)?;
        self.counts.refill(dues, now);
        if dues.is_empty() {
            self.by_bucket.remove(&self.cursor);
        }
        Some(&self.by_bucket.get(&self.cursor)?.first()?.account)
    }
}

impl LedgerCounts {
    /// Takes out of each due what has refilled by `now`, and removes those that come to nothing.
    fn refill(&mut self, dues: &mut Vec<Due>, now: u64) {
        dues.retain_mut(|due| {
            due.refill(now);
            let tokens = due.tokens();
            self.recount(std::mem::replace(&mut due.counted, tokens), tokens);
            tokens > 0
        });
    }

    fn recount(&mut self, before: u64, after: u64) {
        self.unsent = self.unsent.saturating_sub(before).saturating_add(after);
        #[cfg(feature = "metrics")]
        if before != after {
            metrics::gauge!("atomic_limiter_redis_unsent_tokens")
                .increment(after as f64 - before as f64);
        }
    }

    fn drop_tokens(&mut self, tokens: u64) {
        self.dropped = self.dropped.saturating_add(tokens);
        #[cfg(feature = "metrics")]
        if tokens > 0 {
            metrics::counter!("atomic_limiter_redis_dropped_tokens_total").increment(tokens);
        }
    }
}
