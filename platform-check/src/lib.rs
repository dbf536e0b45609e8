//! A take, a key and a wait on the default clock, for node to run as wasm. A failure is a panic.
#![cfg(target_family = "wasm")]

use atomic_limiter::{Calendar, Clock, KeyedLimiter, Quota, RateLimiter};
use std::time::Duration;
use wasm_bindgen::prelude::wasm_bindgen;

#[wasm_bindgen]
pub async fn check() -> String {
    for quota in [Quota::per_hour(2), Quota::per_calendar(2, Calendar::Year)] {
        let limiter = RateLimiter::new(quota);
        assert_eq!([2, 1].map(|n| limiter.try_acquire(n).is_ok()), [true, false]);
    }

    let users = KeyedLimiter::<String>::new(Quota::per_hour(1));
    let answers = ["alice", "bob", "alice"].map(|user| users.try_acquire(user, 1).is_ok());
    assert_eq!(answers, [true, true, false]);
    let numbers = KeyedLimiter::<u64>::new(Quota::per_hour(1));
    assert_eq!((0..20_000).filter(|n| numbers.try_acquire(&(n / 2), 1).is_ok()).count(), 10_000);

    let start = Clock::default().now();
    let paced = RateLimiter::new(Quota::per_second(20).burst(1));
    for _ in 0..3 {
        paced.acquire(1).await.unwrap();
    }
    assert!(Clock::default().now() - start >= Duration::from_millis(99));
    "a take, a key and a wait work on wasm".into()
}
