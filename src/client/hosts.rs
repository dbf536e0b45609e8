//! Every host's record, and the buckets in whose lines its callers wait.
//!
//! A [`Host`] decides and never sleeps. A caller that it cannot let go at once waits in three keyed limiters together:
//! the user's ceiling, the host's pace, and a bucket that mirrors its credit. So order, cancelling and callers that are
//! never polled are all the business of the ordinary line.
//!
//! The buckets are set only under the host's lock, and their waiters are woken after it is released. A waiter that has
//! its tokens asks the host once more, since an answer may have come in between.

use super::advice::Advice;
use super::credit::{Opening, TRICKLE};
use super::host::{Host, Sent};
use crate::bucket::{Operation, Scale};
use crate::clock::{Clock, Stopwatch};
use crate::limiter::all::{Take, Wait, take_all};
use crate::limiter::keyed::{SHARDS, Schedule};
use crate::limiter::{Key, KeyedLimiter};
use crate::quota::{Quota, SECOND};
use crate::sync::{Mutex, MutexGuard, locked};
use crate::wait::BucketAccess;
use ahash::RandomState;
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

const DEFAULT_MAX_HOSTS: usize = 250_000;

/// The mirror of a host's credit. A pause is debt in it, of which it can hold six days.
const CREDIT: Quota = Quota::per_period(1, Duration::from_nanos(TRICKLE)).burst(1 << 22);

/// A pace is set again once it is out by this part.
const PACE_TOLERANCE: f64 = 0.004;

/// It is public only to the loom models.
pub struct Hosts {
    ceiling: KeyedLimiter<u64>,
    /// Only a host that has a pace has a quota here.
    paces: KeyedLimiter<u64>,
    /// A host's bucket means nothing unless it has waiters.
    credits: KeyedLimiter<u64>,
    shards: Box<[Mutex<HostShard>]>,
    schedule: Schedule,
    /// It guards no other data, so `Relaxed` is enough.
    max_in_shard: AtomicUsize,
    pub(super) stopwatch: Stopwatch,
}

type HostShard = HashMap<u64, HostEntry, RandomState>;

struct HostEntry {
    host: Host,
    /// The pace that its bucket has, in calls a second.
    pace: Option<f64>,
}

/// One call, from its arrival to its end. Dropping it ends it with no answer.
pub struct Visit<'a> {
    hosts: &'a Hosts,
    id: &'a u64,
    stage: Stage,
    /// The time before which it will not go, as of its arrival.
    pub(super) earliest: u64,
}

#[derive(Clone, Copy)]
enum Stage {
    Waiting,
    InFlight(Sent),
    Ended,
}

impl Hosts {
    pub fn new(ceiling: Quota, clock: Clock) -> Self {
        let stopwatch = Stopwatch::start(clock);
        let limiter = |quota| KeyedLimiter::on(quota, stopwatch.twin());
        let hosts = Self {
            ceiling: limiter(ceiling),
            paces: limiter(Quota::unlimited()),
            credits: limiter(CREDIT),
            shards: (0..SHARDS).map(|_| Mutex::default()).collect(),
            schedule: Schedule::new(),
            max_in_shard: AtomicUsize::default(),
            stopwatch,
        };
        hosts.set_max_hosts(DEFAULT_MAX_HOSTS);
        hosts
    }

    /// `id` is a keyed hash of the host's name. The call is sent at once if nothing stands in its way.
    pub fn arrive<'a>(&'a self, id: &'a u64) -> Visit<'a> {
        let mut shard = self.shard_of(*id);
        let now = self.stopwatch.elapsed();
        let entry = self.entry(&mut shard, *id, now);
        let is_first = entry.host.waiting == 0;
        let is_open = is_first && matches!(entry.host.credit.opening(now), Opening::Now { .. });
        let earliest = entry.host.credit.earliest(now);
        let stage = if is_open && self.take_now(id, entry.pace.is_some()) {
            Stage::InFlight(entry.host.send(now))
        } else {
            entry.host.waiting += 1;
            if is_first {
                self.mirror_credit(id, &entry.host, now);
            }
            Stage::Waiting
        };
        drop(shard);
        let visit = Visit { hosts: self, id, stage, earliest };
        self.sweep_if_due(now);
        visit
    }

    /// The hosts that are remembered.
    pub(super) fn len(&self) -> usize {
        self.shards.iter().map(|shard| locked(shard.lock()).len()).sum()
    }

    pub(super) fn pace(&self, id: u64) -> Option<f64> {
        let shard = self.shard_of(id);
        shard.get(&id).filter(|entry| !entry.host.is_stale(self.stopwatch.elapsed()))?.pace
    }

    pub(super) fn ceiling(&self) -> Quota {
        self.ceiling.quota()
    }

    /// Hosts do not fall evenly into shards, so each has room for more than its share. Use of the ceiling must
    /// outlast a forgotten host, so that limiter has room for four times as many.
    pub(super) fn set_max_hosts(&self, hosts: usize) {
        let share = hosts / SHARDS;
        let in_shard = share.saturating_add(3 * share.isqrt() + 8);
        self.max_in_shard.store(in_shard, Relaxed);
        self.ceiling.set_max_keys(in_shard.saturating_mul(4 * SHARDS));
    }

    fn shard_of(&self, id: u64) -> MutexGuard<'_, HostShard> {
        locked(self.shards[id as usize % SHARDS].lock())
    }

    fn entry<'s>(&self, shard: &'s mut HostShard, id: u64, now: u64) -> &'s mut HostEntry {
        if shard.len() >= self.max_in_shard.load(Relaxed) && !shard.contains_key(&id) {
            self.make_room(shard, now);
        }
        let entry =
            shard.entry(id).or_insert_with(|| HostEntry { host: Host::new(now), pace: None });
        if entry.host.is_stale(now) {
            entry.host = Host::new(now);
            self.set_pace(&id, &mut entry.pace, None);
        }
        entry
    }

    fn take_now(&self, id: &u64, is_paced: bool) -> bool {
        if !is_paced {
            return self.ceiling.try_acquire(id, 1).is_ok();
        }
        let mut takes = [&self.ceiling, &self.paces].map(|it| Take::new(it.key(id), 1));
        take_all(&mut takes, |key, visit| visit(key)).is_ok()
    }

    /// Gives the tokens that the bucket has gained.
    fn mirror_credit(&self, id: &u64, host: &Host, now: u64) -> u64 {
        let Scale { capacity, token, refill, .. } = const { Scale::new(CREDIT) };
        let owed = match host.credit.opening(now) {
            _ if host.waiting == 0 => 0,
            Opening::Now { calls } => capacity.saturating_sub(calls.saturating_mul(token)),
            Opening::At(time) => capacity - token + refill.units_in(time - now) + 1,
        };
        let owed = owed.min(2 * capacity);
        self.credits.key(id).adjust(Operation::Owe { least: owed, most: owed })
    }

    /// Says whether that changed the host's bucket.
    fn set_pace(&self, id: &u64, in_force: &mut Option<f64>, pace: Option<f64>) -> bool {
        let is_near = |(old, new): (f64, f64)| (new / old - 1.0).abs() < PACE_TOLERANCE;
        if *in_force == pace || in_force.zip(pace).is_some_and(is_near) {
            return false;
        }
        *in_force = pace;
        let between_calls = |pace: f64| Duration::from_nanos((SECOND as f64 / pace).ceil() as u64);
        let key = self.paces.key(id);
        key.set_quota_quietly(pace.map(|pace| Quota::per_period(1, between_calls(pace))));
        if pace.is_none() {
            key.forget_past();
        }
        true
    }

    fn sweep_if_due(&self, now: u64) {
        while let Some(index) = self.schedule.claim(now) {
            self.forget(&mut self.shard_of(index as u64), |host| host.is_stale(now));
            // These may get no call of their own for a long time.
            self.paces.sweep_if_due(now);
            self.credits.sweep_if_due(now);
        }
    }

    /// Forgets the quarter of the idle hosts that matter least.
    #[cold]
    fn make_room(&self, shard: &mut HostShard, now: u64) {
        let idle = shard.values().filter(|entry| !entry.host.is_in_use());
        let mut times: Vec<_> = idle.map(|entry| entry.host.matters_until(now)).collect();
        let quarter = times.len() / 4;
        if times.is_empty() {
            return;
        }
        let latest = *times.select_nth_unstable(quarter).1;
        self.forget(shard, |host| !host.is_in_use() && host.matters_until(now) <= latest);
    }

    fn forget(&self, shard: &mut HostShard, is_forgotten: impl Fn(&Host) -> bool) {
        shard.retain(|id, entry| {
            let goes = is_forgotten(&entry.host);
            if goes {
                self.set_pace(id, &mut entry.pace, None);
            }
            !goes
        });
        if shard.capacity() > 4 * shard.len() {
            shard.shrink_to(2 * shard.len());
        }
    }
}

impl<'a> Visit<'a> {
    pub fn is_sent(&self) -> bool {
        matches!(self.stage, Stage::InFlight(_))
    }

    /// A wait for the ceiling, the pace and the credit, in that order.
    pub(super) fn wait(&self) -> Wait<Key<'a, u64>> {
        let Hosts { ceiling, paces, credits, .. } = self.hosts;
        Wait::new([ceiling, paces, credits].map(|it| Take::new(it.key(self.id), 1)).into())
    }

    /// Call it when a [`wait`](Self::wait) has passed. If the host is not open after all, its tokens go back.
    pub(super) fn try_send(&mut self, wait: &mut Wait<Key<'a, u64>>) {
        self.stage = self.change(|host, now| match host.credit.opening(now) {
            Opening::At(_) => Stage::Waiting,
            Opening::Now { .. } => {
                host.waiting -= 1;
                Stage::InFlight(host.send(now))
            }
        });
        if !self.is_sent() {
            // The credit has just been set to what it should be.
            wait.takes[2].taken = None;
            wait.undo(1);
        }
    }

    /// Undoes a call that has just been let go, and will not be sent after all.
    pub(super) fn withdraw(mut self) {
        self.change(|host, _| host.credit.give_back());
        self.hosts.ceiling.refund(self.id, 1);
        self.stage = Stage::Ended;
    }

    /// No wait that the answer asks for counts as more than `most_pause`.
    pub fn answer(mut self, advice: Advice, most_pause: u64) {
        self.end(Some(advice), most_pause);
    }

    #[cfg(atomic_limiter_loom)]
    pub fn block(&mut self) {
        let mut wait = self.wait();
        while !self.is_sent() {
            wait.block().expect("the ceiling refills");
            self.try_send(&mut wait);
        }
    }

    /// One poll of its wait. It says whether the call has been sent.
    #[cfg(atomic_limiter_loom)]
    pub fn try_now(&mut self) -> bool {
        let mut wait = self.wait();
        if !self.is_sent() && wait.poll(std::task::Waker::noop()).is_break() {
            self.try_send(&mut wait);
        }
        self.is_sent()
    }

    fn end(&mut self, advice: Option<Advice>, most_pause: u64) {
        match self.stage {
            Stage::Waiting => self.change(|host, _| host.waiting -= 1),
            Stage::InFlight(sent) => {
                self.change(|host, now| host.end(sent, advice, most_pause, now))
            }
            Stage::Ended => {}
        }
        self.stage = Stage::Ended;
    }

    /// Changes the host, brings its buckets into line with it, and tells their waiters.
    fn change<T>(&self, change: impl FnOnce(&mut Host, u64) -> T) -> T {
        let Self { hosts, id, .. } = *self;
        let mut shard = hosts.shard_of(*id);
        let now = hosts.stopwatch.elapsed();
        let entry = shard.get_mut(id).expect("a host that is in use is never forgotten");
        let had_waiters = entry.host.waiting > 0;
        let result = change(&mut entry.host, now);
        let has_new_pace = hosts.set_pace(id, &mut entry.pace, entry.host.pace());
        let gained = had_waiters.then(|| hosts.mirror_credit(id, &entry.host, now));
        drop(shard);
        if let Some(gained) = gained {
            hosts.credits.key(id).tell_line(gained);
            if has_new_pace {
                hosts.paces.key(id).tell_line(0);
            }
        }
        result
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.end(None, 0);
    }
}
