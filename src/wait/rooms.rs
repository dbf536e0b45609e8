//! A queue for each key that only keeps count, for waiters whose bucket is somewhere else.
//!
//! Each waiter sleeps on its own timer. When it may have less to wait for, the first of a queue is *nudged*
//! to ask again. As it leaves it nudges the next.
//!
//! A waiter for several buckets has a place in each queue, and is *present* only in the one that it is now
//! waiting for. The others do not count it meanwhile.

use super::queue::{ENDLESS_SLACK, Queue, Ticket};
use crate::sync::{Mutex, locked};
use std::collections::HashMap;
use std::hash::Hash;
use std::task::{Poll, Waker};

/// A key has a queue only while it has waiters. It is public only to the loom models.
pub struct Rooms<K>(Mutex<HashMap<K, Room, ahash::RandomState>>);

#[derive(Default)]
struct Room {
    queue: Queue,
    /// The waiter that has been nudged and has not yet seen that.
    nudged: Option<Ticket>,
}

/// Dropping it leaves the queue.
pub struct RoomPlace<'a, K: Hash + Eq> {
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
    /// The tokens that all who are present for a key want.
    pub(crate) fn wanted(&self, key: &K) -> u64 {
        let rooms = locked(self.0.lock());
        rooms.get(key).map_or(0, |room| saturated(room.queue.wanted_ahead_of(Ticket::MAX)))
    }

    /// Joins the back of a key's queue, for at least one token. It is not yet present.
    pub fn join(&self, key: K, n: u64) -> RoomPlace<'_, K> {
        let mut rooms = locked(self.0.lock());
        let queue = &mut rooms.entry(key.clone()).or_default().queue;
        let ticket = queue.join(n, 0);
        queue.stand_aside(ticket);
        RoomPlace { rooms: self, key, ticket }
    }

    /// Nudges the first waiter of a key, if it has any.
    pub fn nudge(&self, key: &K) {
        let waker = locked(self.0.lock()).get_mut(key).and_then(Room::nudge);
        waker.into_iter().for_each(Waker::wake);
    }

    pub(crate) fn nudge_all(&self) {
        let wakers: Vec<_> = locked(self.0.lock()).values_mut().filter_map(Room::nudge).collect();
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Room {
    /// Gives the waker to call once the lock is released.
    fn nudge(&mut self) -> Option<Waker> {
        self.nudged = self.queue.first().map(|first| first.ticket);
        self.queue.stop_sleeping(self.nudged?)
    }
}

impl<K: Hash + Eq> RoomPlace<'_, K> {
    /// The tokens that those who are present ahead of it want.
    pub fn wanted_ahead(&self) -> u64 {
        saturated(locked(self.rooms.0.lock())[&self.key].queue.wanted_ahead_of(self.ticket))
    }

    /// Says whether it is now waiting for this bucket.
    pub fn set_present(&self, is_present: bool) {
        let mut rooms = locked(self.rooms.0.lock());
        let queue = &mut rooms.get_mut(&self.key).expect("it has this waiter").queue;
        if is_present {
            queue.mark_present(self.ticket);
        } else {
            queue.stand_aside(self.ticket);
        }
    }

    /// It is ready once for each time that it has been nudged.
    pub fn poll_nudge(&self, waker: &Waker) -> Poll<()> {
        // The old waker is dropped after the lock is released, since it may own another waiter.
        let (_old_waker, mut rooms);
        rooms = locked(self.rooms.0.lock());
        let room = rooms.get_mut(&self.key).expect("it has this waiter");
        _old_waker = room.queue.stop_sleeping(self.ticket);
        if room.nudged.take_if(|nudged| *nudged == self.ticket).is_some() {
            return Poll::Ready(());
        }
        room.queue.sleep(self.ticket, u64::MAX, ENDLESS_SLACK, waker);
        Poll::Pending
    }
}

impl<K: Hash + Eq> Drop for RoomPlace<'_, K> {
    fn drop(&mut self) {
        let mut rooms = locked(self.rooms.0.lock());
        let room = rooms.get_mut(&self.key).expect("it has this waiter");
        let was_first = room.queue.wanted_ahead_of(self.ticket) == 0;
        let _old_waker = room.queue.stop_sleeping(self.ticket);
        room.queue.leave(self.ticket);
        let next = if was_first { room.nudge() } else { None };
        if room.queue.is_empty() {
            rooms.remove(&self.key);
            let keys = rooms.len();
            rooms.shrink_to(4 * keys);
        }
        drop(rooms);
        next.into_iter().for_each(Waker::wake);
    }
}

fn saturated(tokens: u128) -> u64 {
    tokens.try_into().unwrap_or(u64::MAX)
}
