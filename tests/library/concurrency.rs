use crate::race;
use atomic_limiter::ConcurrencyLimiter;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

#[test]
fn a_permit_comes_back_from_a_thread_that_panics() {
    let limiter = Arc::new(ConcurrencyLimiter::new(3));
    let permit = limiter.try_acquire_owned(2).unwrap();
    assert_eq!(limiter.try_acquire(2).unwrap_err().remaining(), 1);
    let worker = std::thread::spawn(move || {
        let _permit = permit;
        panic!("the request failed");
    });
    assert!(worker.join().is_err());
    assert_eq!(limiter.remaining(), 3);
}

#[test]
fn permits_that_are_out_count_against_a_new_limit() {
    let limiter = ConcurrencyLimiter::new(5);
    let (first, second) = (limiter.try_acquire(3).unwrap(), limiter.try_acquire(2).unwrap());
    limiter.set_limit(2);
    drop(first);
    assert!(limiter.try_acquire(1).is_err());
    limiter.set_limit(3);
    assert_eq!((limiter.remaining(), limiter.limit()), (1, 3));
    drop(second);
    assert_eq!(limiter.remaining(), 3);
}

#[test]
fn huge_numbers_do_not_wrap() {
    let limiter = ConcurrencyLimiter::new(u64::MAX);
    assert!(limiter.try_acquire(u64::MAX).is_err());
    let permit = limiter.try_acquire(i64::MAX as u64).unwrap();
    limiter.set_limit(0);
    assert!(limiter.try_acquire(1).is_err());
    drop(permit);
    assert_eq!(limiter.remaining(), 0);
}

#[test]
fn racing_threads_never_pass_the_limit() {
    let (limiter, inside) = (ConcurrencyLimiter::new(1), AtomicU64::new(0));
    let enter = |_permit| {
        assert_eq!(inside.fetch_add(1, SeqCst), 0);
        inside.fetch_sub(1, SeqCst);
    };
    assert!(
        race(4, |_| (0..50_000).filter_map(|_| limiter.try_acquire(1).ok()).map(enter).count()) > 0
    );
    assert_eq!(limiter.remaining(), 1);
}
