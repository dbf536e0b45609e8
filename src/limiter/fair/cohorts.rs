//! Finds work that hangs, which would otherwise never report its latency.
//!
//! The work that begins between two looks is a *cohort*. Whatever of it is still open a whole interval later is
//! overdue. One word has the number of the present cohort, and the open work of that one and of the one before. So each
//! piece of work either ends in time or is counted as overdue, once.

use crate::bucket::cas;
use crate::sync::AtomicU64;
use std::convert::Infallible;

/// Each count has 24 bits. It stops at the most that those hold.
const MOST: u64 = (1 << 24) - 1;

/// It is public only to the loom models.
#[derive(Default)]
pub struct Cohorts(AtomicU64);

#[derive(Clone, Copy)]
struct OpenWork {
    cohort: u16,
    present: u64,
    earlier: u64,
}

impl Cohorts {
    /// Gives the cohort that the work is in.
    pub fn begin(&self) -> u16 {
        self.change(|open| OpenWork { present: (open.present + 1).min(MOST), ..open }).cohort
    }

    /// Work that has been counted as overdue is in no count.
    pub fn end(&self, cohort: u16) {
        self.change(|open| match open.cohort.wrapping_sub(cohort) {
            0 => OpenWork { present: open.present.saturating_sub(1), ..open },
            1 => OpenWork { earlier: open.earlier.saturating_sub(1), ..open },
            _ => open,
        });
    }

    /// Starts the next cohort, and says how much work has become overdue.
    pub fn look(&self) -> u64 {
        let next = |open: OpenWork| OpenWork {
            cohort: open.cohort.wrapping_add(1),
            present: 0,
            earlier: open.present,
        };
        self.change(next).earlier
    }

    /// Gives the counts as they were.
    fn change(&self, change: impl Fn(OpenWork) -> OpenWork) -> OpenWork {
        let Ok(before) = cas::replace(&self.0, |word, _| {
            let before = OpenWork {
                cohort: (word >> 48) as u16,
                present: word >> 24 & MOST,
                earlier: word & MOST,
            };
            let OpenWork { cohort, present, earlier } = change(before);
            Some(Ok::<_, Infallible>((u64::from(cohort) << 48 | present << 24 | earlier, before)))
        });
        before
    }
}
