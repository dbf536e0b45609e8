//! Saving every key of a map, and going on from them. Both hold one shard's lock at a time.

use super::change::change_key;
use super::held::{Held, WhichTable};
use super::key::tell_every_line;
use super::limiter::KeyedLimiter;
use super::map::Map;
use super::plan::{Assignment, Plan, Tally};
use super::probe::{Probe, Storable, shard_of};
use super::schedule::SHARDS;
use super::writer::Writer;
use crate::bucket::{
    Contents, Date, Gate, History, Hold, Layout, Past, Restart, Resumed, SavedBucket, SavedTerms,
};
use crate::limiter::snapshot::{self, SnapshotError};
use crate::sync::locked;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::vec;

const KIND: &str = "KeyedLimiter";

/// How many keys are restored before their shard's lock is let go.
const KEYS_PER_LOCK: usize = 512;

/// The keys of one shard that have the same plan, and are paused alike.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedKeys<K> {
    terms: SavedTerms,
    /// The name of their plan.
    plan: String,
    own: bool,
    keys: Vec<(K, SavedBucket)>,
    /// What some of the keys remember, by their places in that list.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pasts: BTreeMap<usize, Box<Past>>,
}

impl<K> SavedKeys<K> {
    fn new(plan: &Plan, gate: &Gate, date: Date, elapsed: u64, shift: i64) -> Self {
        Self {
            terms: SavedTerms::new(&plan.terms, gate, date, elapsed, shift),
            plan: plan.tally.name.clone(),
            own: plan.is_own,
            keys: Vec::new(),
            pasts: BTreeMap::new(),
        }
    }
}

/// The plan that some keys had when they were saved.
struct SavedPlan {
    resumed: Resumed,
    plan: Arc<Plan>,
}

/// A saved key on its way into a shard.
struct Arrival<'a, K> {
    hash: u64,
    key: K,
    bucket: SavedBucket,
    past: Option<Box<Past>>,
    from: &'a SavedPlan,
    /// `None` keeps it in its saved plan.
    assignment: Option<Assignment<'a>>,
}

impl<K: Hash + Eq + Clone + Send + Sync + 'static> KeyedLimiter<K> {
    /// The state of every key that owes tokens, is paused or has its own quota, for [`restore`](Self::restore) in
    /// another process. Takes carry on meanwhile. Five million keys take a few seconds, so call this
    /// off the async runtime.
    ///
    /// ```
    /// # use atomic_limiter::*;
    /// let before = KeyedLimiter::<String>::new(Quota::per_day(100));
    /// before.try_acquire("alice", 70)?;
    /// let snapshot = before.save()?;
    ///
    /// let after = KeyedLimiter::<String>::new(Quota::per_day(100));
    /// after.restore(&snapshot)?;
    /// assert_eq!(after.status("alice").remaining(), 30);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If a key cannot be written as JSON.
    pub fn save(&self) -> Result<Vec<u8>, SnapshotError>
    where
        K: Serialize,
    {
        snapshot::write(KIND, &self.0.save())
    }

    /// Goes on from a snapshot that [`save`](Self::save) made, with each key as in
    /// [`RateLimiter::restore`](crate::RateLimiter::restore). A key that had its own quota gets it back,
    /// unless you have given it one already. No saved key is dropped, even past
    /// [`max_keys`](Self::max_keys).
    ///
    /// # Errors
    /// If the snapshot is damaged, cut off, of another type or from a later release, or its keys are not
    /// of this type. Nothing changes.
    pub fn restore(&self, snapshot: &[u8]) -> Result<(), SnapshotError>
    where
        K: DeserializeOwned,
    {
        let common = Assignment { plan: None, edition: 0 };
        snapshot::read(KIND, snapshot).map(|saved| self.0.restore(saved, |_, _| Some(common)))
    }
}

impl<K: Storable> Map<K> {
    pub(crate) fn save(&self) -> Vec<SavedKeys<K>> {
        let date = self.stopwatch.date();
        let mut saved: Vec<_> =
            (0..SHARDS).flat_map(|shard| self.save_shard(shard, date)).collect();
        if saved.is_empty() {
            // Even with no keys, there are the edges of its windows to keep.
            let common = self.new_plan(self.quota(), false);
            saved.push(SavedKeys::new(
                &common,
                &Gate::default(),
                date,
                self.stopwatch.elapsed(),
                self.shift(),
            ));
        }
        saved
    }

    /// It holds the shard's lock only while it reads the words.
    fn save_shard(&self, shard: usize, date: Date) -> Vec<SavedKeys<K>> {
        let writer = self.write(shard);
        let tables = writer.tables();
        // The words first, then the clock, so that none is later than the date that it is saved under.
        let mut words = Vec::new();
        tables.keys().for_each(|held| words.push((held.word.load(Acquire), held)));
        let elapsed = self.stopwatch.elapsed();
        drop(writer);

        let mut plans = HashMap::<_, _, ahash::RandomState>::default();
        let is_alike = |a: &Held<'_, K>, b: &Held<'_, K>| {
            Arc::ptr_eq(a.plan, b.plan) && a.record.or(b.record).is_none()
        };
        for run in words.chunk_by(|(_, a), (_, b)| is_alike(a, b)) {
            let first = &run[0].1;
            let plan @ Plan { terms, is_own, .. } = &**first.plan;
            let gate = first.layout(&self.stopwatch).gate.holding(Hold::default());
            let saved = plans.entry((std::ptr::from_ref(plan), gate.pause_end(elapsed)));
            let saved =
                saved.or_insert_with(|| SavedKeys::new(plan, &gate, date, elapsed, self.shift()));
            for (seen, held) in run {
                let layout =
                    Layout { scale: terms.scale.on(date), gate, ..held.layout(&self.stopwatch) };
                let contents = held.contents_at(&layout, *seen, elapsed);
                if !is_own && contents.is_as_new() {
                    continue;
                }
                saved.keys.push((held.key(), SavedBucket::new(&contents)));
                if !contents.past.is_empty() {
                    saved.pasts.insert(saved.keys.len() - 1, Box::new(contents.past));
                }
            }
        }
        plans.into_values().filter(|saved| !saved.keys.is_empty()).collect()
    }

    /// `plan_of` gets each key and the name of the plan that it was on, and says which it is on now. A key
    /// for which it gives `None` keeps its saved quota until a call puts it on a plan.
    pub(crate) fn restore<'a>(
        &self,
        saved: Vec<SavedKeys<K>>,
        plan_of: impl Fn(&K, &str) -> Option<Assignment<'a>>,
    ) {
        let all_terms = || saved.iter().map(|it| &it.terms);
        let restart = Restart::new(self.stopwatch.date(), self.stopwatch.elapsed(), all_terms());
        if let Some(shift) = restart.shift(all_terms()) {
            self.shift.store(shift as u64, Relaxed);
        }
        let resume = |SavedKeys::<K> { terms, plan: name, own, keys, pasts }| {
            let resumed = terms.resume(&restart, self.count_change());
            let tally = if own { self.tally.clone() } else { Arc::new(Tally::new(&name)) };
            let plan = Arc::new(Plan { terms: resumed.terms, tally, is_own: own });
            (SavedPlan { resumed, plan }, (keys, pasts))
        };
        let (plans, keys): (Vec<_>, Vec<_>) = saved.into_iter().map(resume).unzip();

        let mut shards: Vec<_> = (0..SHARDS).map(|_| Vec::new()).collect();
        for (from, (keys, mut pasts)) in plans.iter().zip(keys) {
            for (place, (key, bucket)) in keys.into_iter().enumerate() {
                let assignment = plan_of(&key, &from.plan.tally.name).filter(|_| !from.plan.is_own);
                let hash = Probe::new(&key, &self.hasher).hash;
                let past = pasts.remove(&place);
                shards[shard_of(hash)].push(Arrival { hash, key, bucket, past, from, assignment });
            }
        }
        // In the order of the table that they were saved from, keys would all fall on one end of a smaller table,
        // and each would search past the others.
        let scattered = |arrival: &Arrival<'_, K>| (arrival.hash as u32).reverse_bits();
        shards.iter_mut().for_each(|arrivals| arrivals.sort_by_cached_key(scattered));
        self.adopt_edges();
        // Two shards take turns, since a lock that was let go and taken again at once would let nobody in.
        let mut shards: Vec<_> = shards.into_iter().map(Vec::into_iter).enumerate().collect();
        for pair in shards.chunks_mut(2) {
            while pair.iter().any(|(_, arrivals)| arrivals.len() > 0) {
                pair.iter_mut().for_each(|(shard, arrivals)| self.restore_some(*shard, arrivals));
            }
        }
        tell_every_line(self);
    }

    /// Gives the common quota the edges that the saved windows had, in each shard that has no numbers
    /// yet. The saved keys can then be on the common plan, and those that come later share their edges.
    fn adopt_edges(&self) {
        let quota = locked(self.quota.lock());
        let common = self.new_plan(*quota, false);
        for shard in 0..SHARDS {
            let mut writer = self.write(shard);
            let differs = writer.plan_of(None).terms.scale.shift != common.terms.scale.shift;
            if differs && writer.len(WhichTable::Numbers) == 0 {
                writer.set_common(&common);
            }
        }
    }

    /// Restores the next few keys of one shard.
    fn restore_some(&self, shard: usize, arrivals: &mut vec::IntoIter<Arrival<'_, K>>) {
        let mut writer = self.write(shard);
        let mut latest = writer.plan_of(None).clone();
        let to_come = (1..=arrivals.len()).rev();
        for (to_come, arrival) in to_come.take(KEYS_PER_LOCK).zip(arrivals) {
            self.restore_key(&mut writer, arrival, to_come, &mut latest);
        }
    }

    /// Saved keys come in even past the cap, since to drop one would forgive what it owes. New keys then
    /// bring the count back down. `latest` is as for [`Plan::shared`].
    fn restore_key(
        &self,
        writer: &mut Writer<'_, K>,
        Arrival { hash, key, bucket, past, from, assignment }: Arrival<'_, K>,
        to_come: usize,
        latest: &mut Arc<Plan>,
    ) {
        let probe = Probe::hashed(&key, hash);
        if from.plan.is_own && writer.get(probe).is_none_or(|held| !held.plan.is_own) {
            change_key(writer, probe, &from.plan);
        }
        let tables = writer.tables();
        let held = tables.find(probe);
        let to = match &held {
            Some(held) if held.plan.is_own => held.plan,
            _ => assignment.map_or(&from.plan, |it| it.plan.unwrap_or(&tables.common)),
        };
        let (saved, terms) = from.resumed.bucket(
            (&bucket, past.as_deref()),
            self.stopwatch.elapsed(),
            &self.align(to.terms),
            |scale| self.stopwatch.dated(scale),
        );
        // A key with its own quota stays held while it is full, and so must be given the saved edges.
        if !to.is_own && saved.is_as_new() {
            return;
        }
        let plan = Plan::shared(latest, terms, to);
        match held {
            Some(held) => {
                writer.move_key(&held, |_, live| more_used((live, held.plan), (saved, plan)))
            }
            None => writer.store((key, hash), saved, &plan, to_come),
        }
    }
}

/// Of a key's live bucket and its saved one, that which has used more, with the longer of their pauses.
fn more_used(
    (live, live_plan): (Contents, &Arc<Plan>),
    (saved, saved_plan): (Contents, Arc<Plan>),
) -> (Contents, Arc<Plan>) {
    let gate = live.gate.paused_like(saved.gate);
    let live_use = live_plan.terms.used(&live.level, &live.past);
    if live_use > 0 && live_use >= saved_plan.terms.used(&saved.level, &saved.past) {
        return (Contents { gate, ..live }, live_plan.clone());
    }
    let history = History::merge(&saved.level, saved.history, live.history);
    (Contents { gate, history, ..saved }, saved_plan)
}
