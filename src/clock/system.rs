//! The system's monotonic clock, set so that the processes on one host agree.

use crate::quota::nanos;
use std::sync::LazyLock;
#[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
pub(super) use std::time::{Instant, SystemTime};
#[cfg(all(target_family = "wasm", target_os = "unknown"))]
pub(super) use web_time::{Instant, SystemTime};

/// The date at this process's first call, plus the monotonic time since. It never steps back.
pub(super) fn now() -> u64 {
    static START: LazyLock<(u64, Instant)> = LazyLock::new(|| (date(), Instant::now()));
    let (date, instant) = *START;
    date.saturating_add(nanos(instant.elapsed()))
}

/// The nanoseconds since 1970, which jump when the system's date is set.
pub(super) fn date() -> u64 {
    nanos(SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}
