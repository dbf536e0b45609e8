//! A reload that moves a key to another plan, against requests that began before it.

use crate::{exactly, explore};
use loom_tests::{Clients, Clock, Quota};

const KEY: u128 = 7;

/// The plans before and after a reload. The key has used one of five.
fn reload() -> (Clients, Clients) {
    let plans =
        |old| Clients::new(Quota::per_day(5), [("pro", Quota::per_day(50))], 9, Clock::manual, old);
    let old = plans(None);
    old.key(0, &KEY).try_acquire(1).unwrap();
    let new = plans(Some(&old));
    (old, new)
}

/// If the old request moved the key back, its take would cut the key to the old burst.
#[test]
fn an_old_request_is_counted_and_does_not_undo_an_upgrade() {
    let old_request =
        |(old, _): &(Clients, Clients)| old.key(0, &KEY).try_acquire(1).unwrap().limit();
    let upgrade = |(_, new): &(Clients, Clients)| {
        new.take_over(&[(KEY, 1)]);
        0
    };
    let found = explore(reload, &[old_request, upgrade], |s| s.1.key(1, &KEY).status().remaining());
    assert_eq!(found, exactly(&[[5, 0, 48], [50, 0, 48]]));
}
