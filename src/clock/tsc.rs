//! The default clock: the CPU's counter, as quanta reads and calibrates it.

use super::anchor::Anchor;
use super::nanos;
use crossbeam_utils::CachePadded;
use std::sync::LazyLock;
use std::time::Instant;

/// The counter is shifted left by this, to count faster than 1 GHz. An x86 TSC does already. If the
/// shift makes it wrap, that is just one more jump to the anchor.
const SPEED_UP: u32 = if cfg!(target_arch = "x86_64") { 0 } else { 10 };

pub(super) struct Tsc {
    counter: quanta::Clock,
    /// Nanoseconds in a sped-up count, times `2^64`.
    scale: u64,
    anchor: Anchor,
    start: Instant,
}

impl Tsc {
    /// The process's one counter, unless it is too slow or the kernel has found it faulty.
    pub(super) fn get() -> Option<&'static Self> {
        static TSC: LazyLock<Option<CachePadded<Tsc>>> =
            LazyLock::new(|| Tsc::calibrate().map(CachePadded::new));
        TSC.as_deref()
    }

    fn calibrate() -> Option<Self> {
        let counter = (!rejected_by_kernel()).then(quanta::Clock::new)?;
        let scale = counter.delta_as_nanos(0, 1 << 48).checked_mul(1 << (16 - SPEED_UP))?;
        // Slow by more than the calibration's error, so that each look at the system clock moves
        // the time forward (by about 250 ns) and not back.
        Some(Self {
            counter,
            scale: scale - (scale >> 12),
            anchor: Anchor::new(),
            start: Instant::now(),
        })
    }

    #[inline(always)]
    pub(super) fn now(&self) -> u64 {
        self.anchor.read(
            || ((u128::from(self.counter.raw() << SPEED_UP) * u128::from(self.scale)) >> 64) as u64,
            || nanos(self.start.elapsed()),
        )
    }
}

/// Linux drops the TSC from this list when its cores disagree. The anchor would keep the time
/// right there too, but by looking at the system clock on most reads.
fn rejected_by_kernel() -> bool {
    const SOURCES: &str = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
    cfg!(all(target_os = "linux", target_arch = "x86_64"))
        && std::fs::read_to_string(SOURCES).is_ok_and(|sources| !sources.contains("tsc"))
}

/// A faulty counter cannot be had through the public API, so these tests script one.
#[cfg(test)]
pub(super) mod tests {
    use super::super::{Clock, Source, anchor::SPAN};
    use super::*;
    use crate::{Quota, RateLimiter};
    use std::sync::{Arc, Mutex};

    const SECOND: u64 = 1_000_000_000;

    pub(in crate::clock) struct Scripted {
        anchor: Anchor,
        counter_and_system: Mutex<(u64, u64)>,
        /// Readings that come before any other, last first.
        stale: Mutex<Vec<u64>>,
    }

    impl Scripted {
        pub(in crate::clock) fn now(&self) -> u64 {
            let (counter, system) = *self.counter_and_system.lock().unwrap();
            let counter = self.stale.lock().unwrap().pop().unwrap_or(counter);
            self.anchor.read(|| counter, || system)
        }
    }

    fn limiter_and_script(quota: Quota) -> (RateLimiter, Arc<Scripted>) {
        let script = Arc::new(Scripted {
            anchor: Anchor::new(),
            counter_and_system: Mutex::default(),
            stale: Mutex::default(),
        });
        (RateLimiter::with_clock(quota, Clock(Source::Scripted(script.clone()))), script)
    }

    /// A limiter, and a function that sets the counter and the system clock.
    fn scripted(quota: Quota) -> (RateLimiter, impl Fn(u64, u64)) {
        let (limiter, script) = limiter_and_script(quota);
        (limiter, move |counter, system| {
            *script.counter_and_system.lock().unwrap() = (counter, system)
        })
    }

    #[test]
    fn readings_that_alternate_between_cores_mint_nothing() {
        let (limiter, set) = scripted(Quota::per_second(10));
        let admitted = (0..100).filter(|turn| {
            set((10 - turn % 2) * SECOND, 10 * SECOND);
            limiter.try_acquire(1).is_ok()
        });
        assert_eq!(admitted.count(), 10);
    }

    #[test]
    fn a_counter_that_steps_back_locks_nobody_out() {
        let (limiter, set) = scripted(Quota::per_second(1).burst(10));
        set(3600 * SECOND, 3600 * SECOND);
        assert!(limiter.try_acquire(10).is_ok());
        set(1800 * SECOND, 3600 * SECOND);
        assert!(limiter.try_acquire(1).is_err());
        set(1801 * SECOND, 3601 * SECOND);
        assert_eq!(limiter.try_acquire(1).unwrap().remaining(), 0);
    }

    #[test]
    fn a_counter_that_jumps_ahead_mints_nothing() {
        let (limiter, set) = scripted(Quota::per_second(10).fixed_window());
        assert!(limiter.try_acquire(10).is_ok());
        set(3600 * SECOND, SECOND / 2);
        assert_eq!(limiter.status().remaining(), 0);
        set(3600 * SECOND + SECOND / 2, SECOND);
        assert_eq!(limiter.status().remaining(), 10);
    }

    #[test]
    fn cores_that_disagree_by_seconds_give_the_same_answer() {
        let (limiter, set) = scripted(Quota::per_second(1));
        for (counter, system, admitted) in
            [(100, 100, true), (84, 100, false), (100, 100, false), (94, 110, true)]
        {
            set(counter * SECOND / 10, system * SECOND / 10);
            assert_eq!(limiter.try_acquire(1).is_ok(), admitted);
        }
    }

    #[test]
    fn a_reading_older_than_the_word_is_taken_again_but_not_for_ever() {
        // From an earlier tick, and from the tick of the word.
        for (stale, stale_readings, admitted) in
            [(100_000, 3, true), (100_000, 4, false), (499_000, 3, true), (499_000, 4, false)]
        {
            let (limiter, script) = limiter_and_script(Quota::per_second(1_000_000).burst(10));
            *script.counter_and_system.lock().unwrap() = (500_000, 500_000);
            assert!(limiter.try_acquire(10).is_ok());
            *script.counter_and_system.lock().unwrap() = (520_000, 520_000);
            *script.stale.lock().unwrap() = vec![stale; stale_readings];
            assert_eq!(limiter.try_acquire(10).is_ok(), admitted);
        }
    }

    #[test]
    fn on_a_core_that_is_behind_time_stands_at_the_words_timestamp() {
        let (limiter, set) = scripted(Quota::per_second(1_000_000).burst(10));
        set(500_000, 500_000);
        assert!(limiter.try_acquire(10).is_ok());
        set(100_000, 500_000);
        // A tick is 16 µs here, and the take came 4 µs into one.
        assert_eq!(limiter.status().reset_after().unwrap().as_nanos(), 14_000);
    }

    #[test]
    fn skew_too_small_to_notice_is_credited_once_and_not_at_each_hop() {
        let (limiter, set) = scripted(Quota::per_second(1_000_000).burst(10));
        let admitted = (0..1000).filter(|turn| {
            set(turn % 2 * (SPAN - 1), 0);
            limiter.try_acquire(1).is_ok()
        });
        assert_eq!(admitted.count(), 1 + 10);
    }
}
