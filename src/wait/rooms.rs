//! A queue for each key that only keeps count, for waiters whose bucket is somewhere else.

use super::queue::{Queue, Ticket};
use crate::sync::{Mutex, locked};
use std::collections::HashMap;
use std::hash::Hash;

/// A key has a queue only while it has waiters.
pub(crate) struct Rooms<K>(Mutex<HashMap<K, Queue, ahash::RandomState>>);

/// Dropping it leaves the queue.
pub(crate) struct Place<'a, K: Hash + Eq> {
    rooms: &'a Rooms<K>,
    key: K,
    ticket: Ticket,
}

impl<K> Default for Rooms<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq + Clone> Rooms<K> {
    /// The tokens that all of a key's waiters want.
    pub(crate) fn wanted(&self, key: &K) -> u64 {
        locked(self.0.lock())
            .get(key)
            .map_or(0, |queue| saturated(queue.wanted_ahead_of(Ticket::MAX)))
    }

    pub(crate) fn join(&self, key: K, n: u64) -> Place<'_, K> {
        let ticket = locked(self.0.lock()).entry(key.clone()).or_default().join(n, 0);
        Place { rooms: self, key, ticket }
    }
}

impl<K: Hash + Eq> Place<'_, K> {
    pub(crate) fn wanted_ahead(&self) -> u64 {
        saturated(locked(self.rooms.0.lock())[&self.key].wanted_ahead_of(self.ticket))
    }
}

impl<K: Hash + Eq> Drop for Place<'_, K> {
    fn drop(&mut self) {
        let mut queues = locked(self.rooms.0.lock());
        let queue = queues.get_mut(&self.key).expect("it has this waiter");
        queue.leave(self.ticket);
        if queue.is_empty() {
            queues.remove(&self.key);
            let keys = queues.len();
            queues.shrink_to(4 * keys);
        }
    }
}

fn saturated(tokens: u128) -> u64 {
    tokens.try_into().unwrap_or(u64::MAX)
}
