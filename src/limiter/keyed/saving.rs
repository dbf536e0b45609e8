//! Saving every key of a map, and going on from them. Both hold one shard's lock at a time.

use super::class::{Class, Group, Plan};
use super::key::tell_every_line;
use super::limiter::KeyedLimiter;
use super::map::Map;
use super::schedule::{SHARDS, shard_of};
use super::shard::Held;
use super::words::Storable;
use super::writer::Writer;
use crate::bucket::{
    Date, Gate, History, Hold, Layout, Past, Restart, Resumed, SavedBucket, SavedTerms,
};
use crate::limiter::snapshot::{self, SnapshotError};
use crate::sync::{Guard, locked};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::vec;

const KIND: &str = "KeyedLimiter";

/// How many keys are restored before their shard's lock is let go.
const KEYS_PER_LOCK: usize = 512;

/// The keys of one shard that have the same class, and are paused alike.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedKeys<K> {
    terms: SavedTerms,
    /// Empty for the keys that are on no plan.
    plan: String,
    own: bool,
    keys: Vec<(K, SavedBucket)>,
    /// What some of the keys remember, by their places in that list.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pasts: BTreeMap<usize, Box<Past>>,
}

impl<K> SavedKeys<K> {
    fn new(class: &Class, gate: &Gate, date: Date, elapsed: u64, shift: i64) -> Self {
        Self {
            terms: SavedTerms::new(&class.terms, gate, date, elapsed, shift),
            plan: class.group.name.clone(),
            own: class.is_own,
            keys: Vec::new(),
            pasts: BTreeMap::new(),
        }
    }
}

/// The class that some keys had when they were saved.
struct SavedClass {
    resumed: Resumed,
    class: Arc<Class>,
}

/// A saved key on its way into a shard.
struct Arrival<'a, K> {
    hash: u64,
    key: K,
    bucket: SavedBucket,
    past: Option<Box<Past>>,
    from: &'a SavedClass,
    /// `None` keeps it in its saved class.
    plan: Option<Plan<'a>>,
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
        let common = Plan { class: None, edition: 0 };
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
            let common = self.new_class(self.quota(), false);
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

    /// It holds the shard's lock only while it reads the words. After that, the epoch guard keeps the keys
    /// and rings from being freed.
    fn save_shard(&self, shard: usize, date: Date) -> Vec<SavedKeys<K>> {
        let guard = Guard::new();
        let writer = self.writer(shard, &guard, locked(self.locks[shard].writer.lock()));
        // The words first, then the clock, so that none is later than the date that it is saved under.
        let mut words = Vec::new();
        writer.keys().for_each(|held| words.push((held.place.word.load(Acquire), held)));
        let elapsed = self.stopwatch.elapsed();
        drop(writer);

        let mut classes = HashMap::<_, _, ahash::RandomState>::default();
        let is_alike = |a: &Held<'_, K>, b: &Held<'_, K>| {
            Arc::ptr_eq(a.class, b.class) && a.record.or(b.record).is_none()
        };
        for run in words.chunk_by(|(_, a), (_, b)| is_alike(a, b)) {
            let first = &run[0].1;
            let class @ Class { terms, is_own, .. } = &**first.class;
            let gate = first.layout(&self.stopwatch).gate.holding(Hold::default());
            let saved = classes.entry((std::ptr::from_ref(class), gate.pause_end(elapsed)));
            let saved =
                saved.or_insert_with(|| SavedKeys::new(class, &gate, date, elapsed, self.shift()));
            for (seen, held) in run {
                let layout =
                    Layout { scale: terms.scale.on(date), gate, ..held.layout(&self.stopwatch) };
                let contents = held.contents_at(&layout, *seen, elapsed);
                if !is_own && contents.is_as_new() {
                    continue;
                }
                saved.keys.push((held.key.clone(), SavedBucket::new(&contents)));
                if !contents.past.is_empty() {
                    saved.pasts.insert(saved.keys.len() - 1, Box::new(contents.past));
                }
            }
        }
        classes.into_values().filter(|saved| !saved.keys.is_empty()).collect()
    }

    /// `plan_of` gets each key and the name of the plan that it was on, and says which it is on now. A key
    /// for which it gives `None` keeps its saved quota until a call puts it on a plan.
    pub(crate) fn restore<'a>(
        &self,
        saved: Vec<SavedKeys<K>>,
        plan_of: impl Fn(&K, &str) -> Option<Plan<'a>>,
    ) {
        let all_terms = || saved.iter().map(|it| &it.terms);
        let restart = Restart::new(self.stopwatch.date(), self.stopwatch.elapsed(), all_terms());
        if let Some(shift) = restart.shift(all_terms()) {
            self.shift.store(shift as u64, Relaxed);
        }
        let resume = |SavedKeys::<K> { terms, plan, own, keys, pasts }| {
            let resumed = terms.resume(&restart, self.count_change());
            let group = if own { self.group.clone() } else { Arc::new(Group::new(&plan)) };
            let class = Arc::new(Class { terms: resumed.terms, group, is_own: own });
            (SavedClass { resumed, class }, (keys, pasts))
        };
        let (classes, keys): (Vec<_>, Vec<_>) = saved.into_iter().map(resume).unzip();

        let mut shards: Vec<_> = (0..SHARDS).map(|_| Vec::new()).collect();
        for (from, (keys, mut pasts)) in classes.iter().zip(keys) {
            for (place, (key, bucket)) in keys.into_iter().enumerate() {
                let plan = plan_of(&key, &from.class.group.name).filter(|_| !from.class.is_own);
                let hash = self.hasher.hash_one(&key);
                let past = pasts.remove(&place);
                shards[shard_of(hash)].push(Arrival { hash, key, bucket, past, from, plan });
            }
        }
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

    /// Gives the common quota the edges that the saved windows had, in each shard that has no plain keys
    /// yet. The saved keys can then be plain ones, and those that come later share their edges.
    fn adopt_edges(&self) {
        let quota = locked(self.quota.lock());
        let common = self.new_class(*quota, false);
        for shard in 0..SHARDS {
            self.write(shard, |writer| {
                let differs = writer.state.common.terms.scale.shift != common.terms.scale.shift;
                if differs && writer.plain_keys(0).next().is_none() {
                    writer.set_common(&common);
                }
            });
        }
    }

    /// Restores the next few keys of one shard.
    fn restore_some(&self, shard: usize, arrivals: &mut vec::IntoIter<Arrival<'_, K>>) {
        let to_come = arrivals.len();
        self.write(shard, |writer| {
            let mut latest = writer.state.common.clone();
            for arrival in arrivals.take(KEYS_PER_LOCK) {
                self.restore_key(writer, arrival, to_come, &mut latest);
            }
            writer.state.is_filling = arrivals.len() > 0;
        });
    }

    /// Saved keys come in even past the cap, since to drop one would forgive what it owes. New keys then
    /// bring the count back down. `latest` is as for [`Class::shared`].
    fn restore_key(
        &self,
        writer: &Writer<'_, K>,
        Arrival { hash, key, bucket, past, from, plan }: Arrival<'_, K>,
        to_come: usize,
        latest: &mut Arc<Class>,
    ) {
        if from.class.is_own && writer.get(hash, &key).is_none_or(|held| !held.class.is_own) {
            writer.change_key((hash, &key), &from.class);
        }
        let held = writer.get(hash, &key);
        let to = match &held {
            Some(held) if held.class.is_own => held.class,
            _ => plan.map_or(&from.class, |plan| writer.class_of(Some(plan))),
        };
        let (mut contents, terms) = from.resumed.bucket(
            (&bucket, past.as_deref()),
            self.stopwatch.elapsed(),
            &self.align(to.terms),
            |scale| self.stopwatch.dated(scale),
        );
        // A key with its own quota stays held while it is full, and so must be given the saved edges.
        if !to.is_own && contents.is_as_new() {
            return;
        }
        if let Some(held) = held {
            let mut live = writer.take_out(&held);
            live.gate = live.gate.paused_like(contents.gate);
            let live_use = held.class.terms.used(&live.level, &live.past);
            if live_use > 0 && live_use >= terms.used(&contents.level, &contents.past) {
                return writer.store((hash, key), live, held.class, 1);
            }
            held.class.group.held.fetch_sub(1, Relaxed);
            contents.gate = live.gate;
            contents.history = History::merge(&contents.level, contents.history, live.history);
        }
        let class = Class::shared(latest, terms, to);
        class.group.held.fetch_add(1, Relaxed);
        writer.store((hash, key), contents, &class, if class.is_own { 1 } else { to_come });
    }
}
