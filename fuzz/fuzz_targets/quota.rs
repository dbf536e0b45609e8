//! Any text is an error, or a quota that survives a round trip and that a limiter can keep.
#![no_main]

use atomic_limiter::{Clock, Quota, RateLimiter};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(quota) = text.parse::<Quota>() else { return };
    assert_eq!(quota.to_string().parse(), Ok(quota));
    let clock = Clock::manual();
    let limiter = RateLimiter::with_clock(quota, clock.clone());
    let burst = limiter.status().limit();
    assert_eq!(limiter.charge(u64::MAX), u64::MAX - 2 * burst);
    if let Some(wait) = limiter.status().reset_after() {
        clock.advance(wait);
        assert!(limiter.try_acquire(burst).is_ok());
    }
});
