//! Any text is an error, or a quota that survives a round trip and that a limiter can keep and save.
#![no_main]

use atomic_limiter::{Clock, Quota, RateLimiter};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(quota) = text.parse::<Quota>() else { return };
    assert_eq!(quota.to_string().parse(), Ok(quota));
    let clock = Clock::manual();
    let limiter = RateLimiter::with_clock(quota, clock.clone());
    let burst = limiter.status().limit();
    assert_eq!(limiter.charge(u64::MAX), u64::MAX.saturating_sub(burst.saturating_mul(2)));
    let (snapshot, limiter) = (limiter.save(), RateLimiter::with_clock(quota, clock.clone()));
    limiter.restore(&snapshot).unwrap();
    assert_eq!(limiter.try_acquire(1).is_ok(), quota.is_unlimited());
    if let Some(wait) = limiter.status().reset_after() {
        clock.advance(wait);
        assert!(limiter.try_acquire(burst).is_ok());
    }
});
