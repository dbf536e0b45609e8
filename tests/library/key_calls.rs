//! A key has the calls of a limiter, however it is reached.

use crate::tasks::Task;
use crate::{ms, quota};
use atomic_limiter::{Clock, KeyedLimiter, RateLimiter};
use futures_util::FutureExt;
use std::sync::Arc;

/// Makes every call, and writes down the answers.
macro_rules! every_call {
    ($clock:expr, $bucket:expr $(, $key:expr)?) => {{
        let mut log = Vec::new();
        let mut note = |answer: &dyn std::fmt::Debug| log.push(format!("{answer:?}"));
        note(&$bucket.try_acquire($($key,)? 4));
        note(&$bucket.acquire($($key,)? 1).now_or_never());
        note(&$bucket.acquire_blocking($($key,)? 1));
        note(&$bucket.acquire_in_pieces($($key,)? 1).now_or_never());
        note(&$bucket.acquire_in_pieces_blocking($($key,)? 1));
        note(&($bucket.acquire_up_to($($key,)? 5), $bucket.charge($($key,)? 15)));
        $bucket.refund($($key,)? 12);
        note(&$bucket.acquire_timeout($($key,)? 9, ms(1)).now_or_never());
        let waiter = $bucket.acquire_timeout($($key,)? 9, ms(1 << 40));
        let mut waiter = Task::new(waiter);
        note(&(waiter.answer(), $bucket.try_acquire($($key,)? 3)));
        $bucket.pause_for($($key,)? ms(9_000));
        $clock.advance(ms(300));
        note(&$bucket.acquire_blocking_timeout($($key,)? 1, ms(1)));
        $bucket.resume($($key)?);
        note(&$bucket.status($($key)?));
        $bucket.reset($($key)?);
        note(&$bucket.status($($key)?));
        log
    }};
}

#[test]
fn a_limiter_and_each_way_to_a_key_give_the_same_answers() {
    for text in
        ["10/s", "10/s fixed window", "10/s sliding window", "10/month", "10 total", "unlimited"]
    {
        let clocks = [(); 4].map(|()| Clock::manual());
        let limiter = RateLimiter::with_clock(quota(text), clocks[0].clone());
        let keys = |index: usize| {
            Arc::new(KeyedLimiter::<String>::with_clock(quota(text), clocks[index].clone()))
        };
        let (in_front, borrowed) = (keys(1), keys(2));
        let key = borrowed.key("a");
        let owned = keys(3).key_owned("a".into());
        let expected = every_call!(clocks[0], limiter);
        assert_eq!(every_call!(clocks[1], in_front, "a"), expected, "{text}");
        assert_eq!(every_call!(clocks[2], key), expected, "{text}");
        assert_eq!(every_call!(clocks[3], owned), expected, "{text}");
    }
}

#[test]
fn an_owned_wait_on_a_key_stands_in_that_keys_line() {
    let clock = Clock::manual();
    let keys = Arc::new(KeyedLimiter::<String>::with_clock(quota("1/s"), clock.clone()));
    keys.try_acquire("a", 1).unwrap();
    let first = Task::queue(keys.acquire("a", 1));
    let owned = Task::queue(keys.acquire_owned("a", 1));
    assert_eq!(Task::new(keys.acquire_owned("b", 1)).answer(), Some(true));
    first.ends_in(&clock, ms(1_000));
    owned.ends_in(&clock, ms(1_000));
}

#[test]
fn a_keys_quota_can_be_read_back() {
    let keys = Arc::new(KeyedLimiter::<u8>::new(quota("1/s")));
    let owned = keys.clone().key_owned(1);
    owned.set_quota(Some(quota("unlimited")));
    keys.pause_for(&2, ms(1_000));
    keys.set_quota(quota("2/s"));
    assert_eq!([1, 2, 3].map(|key| keys.key_quota(&key)), ["unlimited", "2/s", "2/s"].map(quota));
    owned.set_quota(None);
    assert_eq!((owned.quota(), keys.key(&1).quota()), (quota("2/s"), quota("2/s")));
}

#[test]
fn a_key_that_holds_tokens_leaves_once_its_waiter_has() {
    let (keys, clock) = crate::keyed::keyed("1/s burst 5");
    keys.try_acquire(&1, 5).unwrap();
    let waiter = Task::queue(keys.acquire(&1, 5));
    clock.advance(ms(4_000));
    keys.set_quota(quota("1/s burst 6"));
    (0..600).for_each(|_| _ = keys.status(&2));
    assert!(keys.try_acquire(&1, 1).is_err());
    drop(waiter);
    assert_eq!(keys.status(&1).remaining(), 5);
    clock.advance(ms(90_000));
    (0..600).for_each(|_| _ = keys.status(&2));
    assert!(keys.is_empty());
}
