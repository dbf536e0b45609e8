//! The default clock's anchor, on two cores whose counters disagree.

#[path = "../../../src/clock/anchor.rs"]
mod shipped;

use crate::{exactly, explore};
use loom::sync::atomic::AtomicU64;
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
    let found =
        explore(Anchor::new, &[|s| behind(s).max(behind(s)), |s| ahead(s).min(ahead(s))], |s| {
            behind(s).abs_diff(ahead(s))
        });
    assert_eq!(found, exactly(&[[NOW, NOW, 0]]));
}
