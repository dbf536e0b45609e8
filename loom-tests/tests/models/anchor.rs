//! The default clock's anchor, on two cores whose counters disagree.

#[path = "../../../src/clock/anchor.rs"]
mod shipped;

use crate::{exactly, explore};
use loom::sync::atomic::{AtomicU64, Ordering::SeqCst};
use shipped::{Anchor, SPAN};

const NOW: u64 = 50 * SPAN;

#[test]
fn any_mix_of_two_cores_anchors_gives_the_system_time() {
    fn behind(anchor: &Anchor) -> u64 {
        anchor.read(|| 7 * SPAN, || NOW)
    }
    fn ahead(anchor: &Anchor) -> u64 {
        anchor.read(|| 900 * SPAN, || NOW)
    }
    fn error(reads: [u64; 2]) -> u64 {
        reads.iter().map(|time| time.abs_diff(NOW)).sum()
    }
    let found = explore(
        Anchor::new,
        &[|s| error([behind(s), behind(s)]), |s| error([ahead(s), ahead(s)])],
        |s| error([behind(s), ahead(s)]),
    );
    assert_eq!(found, exactly(&[[0, 0, 0]]));
}

/// The counter runs slow, so an offset from 40 ms ago would put the time 10 µs back.
#[test]
fn a_look_that_was_held_up_does_not_set_the_time_back() {
    type Clocks = (Anchor, AtomicU64);
    fn read((anchor, time): &Clocks) -> u64 {
        let system = || time.fetch_add(0, SeqCst);
        anchor.read(|| system() * 3_999 / 4_000, system)
    }
    fn later(clocks: &Clocks) -> u64 {
        clocks.1.fetch_add(40 * SPAN, SeqCst);
        read(clocks);
        let now = clocks.1.fetch_add(20_000, SeqCst) + 20_000;
        (now - read(clocks) < 100).into()
    }
    let found =
        explore(|| (Anchor::new(), AtomicU64::new(NOW)), &[|s| read(s).min(1), later], |_| 0);
    assert_eq!(found, exactly(&[[1, 1, 0]]));
}
