//! Settling a request. A lost wake-up shows as a deadlock, which loom reports.

use crate::{Rig, Subject, exactly, explore_within};
use loom_tests::Settlement;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};

struct Unpark(loom::thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

type Request = (Rig, Settlement);

/// It has taken six of nine.
fn request() -> Request {
    let rig = Rig::of("9/h fixed window", 9);
    let settlement = Settlement::begin(&rig.limiter, 6);
    (rig, settlement)
}

fn settle((rig, settlement): &Request, cost: u64) -> u64 {
    settlement.settle(&rig.limiter, cost);
    0
}

/// Gives the tokens that the response would say are left.
fn settle_and_answer(request: &Request) -> u64 {
    settle(request, 2);
    let waker = Waker::from(Arc::new(Unpark(loom::thread::current())));
    loop {
        match request.1.poll_status(&waker) {
            Poll::Ready(status) => return status.remaining(),
            Poll::Pending => loom::thread::park(),
        }
    }
}

#[test]
fn of_two_costs_at_once_the_last_is_paid_and_the_response_shows_one_of_them() {
    let found =
        explore_within(Some(2), request, &[settle_and_answer, |s| settle(s, 8)], |s| s.0.left());
    assert_eq!(found, exactly(&[[7, 0, 7], [7, 0, 1], [1, 0, 1]]));
}

/// Four are still used after the refund, so nothing passes under a burst of three.
#[test]
fn a_refund_that_races_with_a_lower_window_frees_nothing_above_its_burst() {
    let found = explore_within(
        Some(2),
        request,
        &[|s| settle(s, 4), |s| s.0.set("3/h fixed window") + s.0.take(1)],
        |s| s.0.set("9/h fixed window") + s.0.left(),
    );
    assert_eq!(found, exactly(&[[0, 0, 5]]));
}

#[test]
fn a_lock_out_that_races_with_a_refund_never_outlasts_it() {
    let lock_out = |(rig, _): &Request| {
        Settlement::lock_out(&rig.limiter, 4);
        0
    };
    let found = explore_within(Some(2), request, &[lock_out, |s| settle(s, 0)], |s| s.0.left());
    assert_eq!(found, exactly(&[[0, 0, 9]]));
    assert_eq!(explore_within(Some(2), request, &[lock_out], |s| s.0.left()), exactly(&[[0, 0]]));
}
