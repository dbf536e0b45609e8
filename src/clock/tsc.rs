//! The default clock: the CPU's counter, as quanta reads and calibrates it.

use super::anchor::Anchor;
use super::system;
use crossbeam_utils::CachePadded;
use std::sync::LazyLock;

/// The counter is shifted left by this, to count faster than 1 GHz. An x86 TSC does already. If the
/// shift makes it wrap, that is just one more jump to the anchor.
const SPEED_UP: u32 = if cfg!(target_arch = "x86_64") { 0 } else { 10 };

pub(super) struct Tsc {
    counter: quanta::Clock,
    /// Nanoseconds in a sped-up count, times `2^64`.
    scale: u64,
    anchor: Anchor,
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
        Some(Self { counter, scale: scale - (scale >> 12), anchor: Anchor::new() })
    }

    #[inline(always)]
    pub(super) fn now(&self) -> u64 {
        self.anchor.read(
            || ((u128::from(self.counter.raw() << SPEED_UP) * u128::from(self.scale)) >> 64) as u64,
            system::now,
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
