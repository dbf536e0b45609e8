use crate::{ms, race};
use atomic_limiter::ConcurrencyLimiter;
use futures_util::FutureExt;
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

#[test]
fn a_return_wakes_the_threads_that_wait_and_none_passes_the_limit() {
    let (limiter, inside) = (ConcurrencyLimiter::new(3), AtomicU64::new(0));
    let work = |n| {
        let _permit = limiter.acquire_blocking(n).unwrap();
        assert!(inside.fetch_add(n, SeqCst) + n <= 3);
        std::thread::yield_now();
        inside.fetch_sub(n, SeqCst);
    };
    assert_eq!(race(6, |thread| (0..2_000).map(|_| work(1 + thread as u64 % 3)).count()), 12_000);
    assert_eq!(limiter.remaining(), 3);
}

#[test]
fn a_blocking_wait_gives_up_at_its_deadline_or_if_it_can_never_fit() {
    let limiter = ConcurrencyLimiter::new(2);
    let (_held, start) = (limiter.try_acquire(1).unwrap(), std::time::Instant::now());
    assert_eq!(limiter.acquire_blocking_timeout(2, ms(20)).unwrap_err().remaining(), 1);
    assert!(start.elapsed() >= ms(20));
    for n in [3, u64::MAX] {
        assert!(
            limiter
                .acquire_blocking(n)
                .unwrap_err()
                .to_string()
                .contains("never fits a limit of 2")
        );
    }
}

#[test]
fn waiters_are_served_in_order_and_nobody_gets_ahead_of_them() {
    let limiter = ConcurrencyLimiter::new(3);
    let [first, second] = [1, 1].map(|n| limiter.try_acquire(n).unwrap());
    let [mut large, mut small] = [3, 1].map(|n| Box::pin(limiter.acquire(n)));
    assert!((&mut large).now_or_never().is_none() && (&mut small).now_or_never().is_none());
    drop(first);
    assert!(limiter.try_acquire(1).is_err() && (&mut small).now_or_never().is_none());
    drop(second);
    // The large one has been handed its tokens, though it has not been polled.
    assert!((&mut small).now_or_never().is_none());
    drop(large);
    let permit = small.now_or_never().unwrap().unwrap();
    assert_eq!(limiter.remaining(), 2);
    drop(permit);
    assert_eq!(limiter.remaining(), 3);
}

#[test]
fn a_new_limit_serves_waiters_or_turns_them_away() {
    let limiter = Arc::new(ConcurrencyLimiter::new(3));
    let held = limiter.try_acquire(2).unwrap();
    let mut waiters = [3, 1, 1].map(|n| Box::pin(limiter.acquire_owned(n)));
    let mut poll = |index: usize| (&mut waiters[index]).now_or_never();
    assert!((0..3).all(|index| poll(index).is_none()));
    limiter.set_limit(2);
    assert!(poll(0).unwrap().is_err() && poll(1).is_none());
    limiter.set_limit(3);
    assert!(poll(2).is_none());
    limiter.set_limit(5);
    let permits = [1, 2].map(|index| poll(index).unwrap().unwrap());
    assert_eq!(limiter.remaining(), 1);
    drop((held, permits));
    assert_eq!(limiter.remaining(), 5);
}

#[cfg(all(feature = "keyed", feature = "tokio"))]
#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_queue_and_leaves_when_it_is_idle() {
    let hosts = Arc::new(atomic_limiter::KeyedConcurrencyLimiter::<String>::new(2));
    let start = tokio::time::Instant::now();
    let call = |host: &'static str, timeout| {
        let hosts = hosts.clone();
        tokio::spawn(async move {
            let _permit = hosts.acquire_timeout(host, 1, ms(timeout)).await.ok()?;
            tokio::time::sleep(ms(100)).await;
            Some(start.elapsed().as_millis())
        })
    };
    let calls = [("a", 900), ("a", 900), ("a", 50), ("a", 900), ("b", 0), ("a", 900), ("a", 900)];
    let calls = calls.map(|(host, timeout)| call(host, timeout));
    tokio::time::sleep(ms(10)).await;
    assert_eq!((hosts.len(), ["a", "b", "c"].map(|host| hosts.remaining(host))), (2, [0, 1, 2]));
    assert!(hosts.acquire("a", 1).now_or_never().is_none());
    tokio::time::sleep(ms(140)).await;
    hosts.set_limit(3);
    let ends = futures_util::future::try_join_all(calls).await.unwrap();
    assert_eq!(ends, [Some(100), Some(100), None, Some(200), Some(100), Some(200), Some(250)]);
    assert!(hosts.is_empty() && hosts.acquire_blocking("a", 4).is_err() && hosts.is_empty());
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn a_loop_of_waits_with_a_deadline_lets_other_tasks_run() {
    let limiter = ConcurrencyLimiter::new(1);
    let other = tokio::spawn(async {});
    for _ in 0..1_000 {
        drop(limiter.acquire_timeout(1, ms(0)).await.unwrap());
    }
    assert!(other.is_finished());
}

#[cfg(all(feature = "keyed", feature = "tokio"))]
#[test]
fn a_key_keeps_its_own_limit_while_it_is_idle_and_when_the_common_one_changes() {
    let hosts = atomic_limiter::KeyedConcurrencyLimiter::<String>::new(4);
    hosts.set_key_limit("a", Some(1));
    assert!(hosts.is_empty() && hosts.try_acquire("a", 2).is_err());
    let _held = hosts.try_acquire("a", 1).unwrap();
    let mut waiter = Box::pin(hosts.acquire("a", 1));
    hosts.set_limit(5);
    assert!((&mut waiter).now_or_never().is_none());
    assert_eq!((["a", "b"].map(|it| hosts.key_limit(it)), hosts.remaining("b")), ([1, 5], 5));
    hosts.set_key_limit("a", None);
    assert!(waiter.now_or_never().unwrap().is_ok());
    assert_eq!(hosts.remaining("a"), 4);
}
