//! Why a take was refused.

use crate::{manual, ms};
use atomic_limiter::Reason::{AboveBurst, Paused, Spent, TooSoon};

#[test]
fn each_refusal_has_its_reason_and_only_two_have_a_retry_time() {
    for (text, n, reason, in_a_pause) in [
        ("10/s", 1, TooSoon, Paused),
        ("10/s sliding window", 1, TooSoon, Paused),
        ("10/month", 10, TooSoon, Paused),
        ("10/s", 11, AboveBurst, AboveBurst),
        ("10/s sliding window", u64::MAX, AboveBurst, AboveBurst),
        ("0/s", 1, AboveBurst, AboveBurst),
        ("10/s burst 0", 1, AboveBurst, AboveBurst),
        ("10 total", 11, AboveBurst, AboveBurst),
        ("10 total", 1, Spent, Spent),
    ] {
        let limiter = manual(text).0.starting_with(0);
        for reason in [reason, in_a_pause] {
            for answer in [limiter.try_acquire(n), limiter.acquire_blocking_timeout(n, ms(0))] {
                let denied = answer.unwrap_err();
                assert_eq!(denied.reason(), reason, "{n} of {text}");
                assert_eq!(denied.retry_after().is_some(), matches!(reason, TooSoon | Paused));
            }
            limiter.pause_for(ms(5));
        }
    }
}

#[cfg(all(feature = "keyed", feature = "tokio"))]
mod with_no_room {
    use crate::{ms, quota};
    use atomic_limiter::Reason::NoRoom;
    use atomic_limiter::{Clock, KeyedLimiter, RateLimiter, acquire_all, acquire_all_blocking};
    use futures_util::FutureExt;

    /// Its one place is taken by a key that can never be replaced.
    fn at_its_cap(text: &str) -> KeyedLimiter<u8> {
        let keys = KeyedLimiter::with_clock(quota(text), Clock::manual()).max_keys(1);
        keys.set_key_quota(&0, Some(quota("1/s")));
        keys
    }

    #[test]
    fn every_take_and_wait_of_a_new_key_is_refused_at_once_and_costs_nothing() {
        for text in ["10 total", "10/s", "10/s sliding window", "10/month"] {
            let keys = at_its_cap(text);
            let other = RateLimiter::with_clock(quota("5/s"), Clock::manual());
            let key = keys.key(&1);
            for answer in [
                key.try_acquire(1),
                key.acquire_blocking(1),
                key.acquire_in_pieces_blocking(7),
                key.acquire_timeout(1, ms(5_000)).now_or_never().unwrap(),
                key.acquire_in_pieces(7).now_or_never().unwrap(),
                acquire_all(&[(&other, 1), (&key, 1)])
                    .now_or_never()
                    .unwrap()
                    .map(|it| it[1])
                    .map_err(|it| it.denied()),
                acquire_all_blocking(&[(&key, 1), (&other, 1)])
                    .map(|it| it[0])
                    .map_err(|it| it.denied()),
            ] {
                let denied = answer.unwrap_err();
                assert_eq!((denied.reason(), denied.retry_after()), (NoRoom, None), "{text}");
                assert!(denied.to_string().contains("no room for another key"), "{denied}");
            }
            assert_eq!((other.status().remaining(), keys.len()), (5, 1));
        }
    }
}
