//! The queues of requests that wait for Redis. A lost nudge shows as a deadlock, which loom reports.

use crate::{exactly, explore, explore_within};
use loom_tests::Rooms;
use std::sync::Arc;
use std::task::{Wake, Waker};

pub struct Unpark(pub loom::thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Gives whether it found others ahead.
fn wait_to_be_first(rooms: &Rooms<u8>) -> u64 {
    let (place, waker) = (rooms.join(0, 1), Waker::from(Arc::new(Unpark(loom::thread::current()))));
    place.set_present(true);
    let was_behind = place.wanted_ahead() > 0;
    while place.wanted_ahead() > 0 {
        while place.poll_nudge(&waker).is_pending() {
            loom::thread::park();
        }
    }
    was_behind.into()
}

fn left_in(rooms: &Rooms<u8>) -> u64 {
    rooms.join(0, 1).wanted_ahead()
}

#[test]
fn the_first_nudges_the_next_as_it_leaves() {
    let found = explore(Rooms::default, &[wait_to_be_first, wait_to_be_first], left_in);
    assert_eq!(found, exactly(&[[0, 0, 0], [0, 1, 0], [1, 0, 0]]));
}

#[test]
fn a_waiter_that_gives_up_passes_its_nudge_on() {
    let give_up = |rooms: &Rooms<u8>| {
        let place = rooms.join(0, 1);
        place.set_present(true);
        rooms.nudge(&0);
        0
    };
    let found =
        explore_within(Some(3), Rooms::default, &[give_up, give_up, wait_to_be_first], left_in);
    assert_eq!(found, exactly(&[[0, 0, 0, 0], [0, 0, 1, 0]]));
}
