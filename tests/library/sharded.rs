use crate::{drain, ms, quota, race};
use atomic_limiter::{Clock, ShardedLimiter};
use std::cell::Cell;
use std::sync::{Arc, mpsc};

fn sharded(text: &str) -> (ShardedLimiter, Clock) {
    let clock = Clock::manual();
    (ShardedLimiter::with_clock(quota(text), clock.clone()), clock)
}

#[test]
fn tokens_idle_in_leases_count_against_the_burst() {
    for burst in [10_000, 12_345, 100_000] {
        let (limiter, clock) = sharded(&format!("{burst}/s"));
        let rested = std::sync::Barrier::new(300);
        let admitted = race(300, |_| {
            limiter.try_acquire(1).unwrap();
            if rested.wait().is_leader() {
                clock.advance(ms(60_000));
            }
            rested.wait();
            let admitted = drain(|| limiter.try_acquire(1).is_ok());
            rested.wait();
            admitted
        });
        assert!((burst * 9 / 10..=burst).contains(&admitted), "{admitted} of {burst}");
    }
}

#[test]
fn nine_tenths_of_the_burst_are_within_reach_of_one_take() {
    let (limiter, clock) = sharded("100_000/s");
    for _ in 0..2_000 {
        assert_eq!(race(1, |_| limiter.try_acquire(1).is_ok().into()), 1);
    }
    clock.advance(ms(1_000));
    assert!(limiter.try_acquire(90_000).is_ok());
    assert_eq!(limiter.try_acquire(100_000).unwrap_err().retry_after(), None);
    assert_eq!(limiter.try_acquire(u64::MAX).unwrap_err().retry_after(), None);
}

#[test]
fn the_whole_rate_passes_and_a_refusal_keeps_the_lease() {
    let (limiter, clock) = sharded("100_000/s");
    drain(|| limiter.try_acquire(1).is_ok());
    clock.advance(ms(1));
    limiter.try_acquire(90).unwrap();
    let wait = limiter.try_acquire(110).unwrap_err().retry_after();
    assert_eq!(wait, Some(ms(1)));
    clock.advance(ms(1));
    assert_eq!(drain(|| limiter.try_acquire(1).is_ok()), 110);
}

#[test]
fn small_quotas_windows_and_totals_stay_exact() {
    for (text, burst) in
        [("9_999/s", 9_999), ("50_000/s fixed window", 50_000), ("50_000 total", 50_000)]
    {
        let (limiter, _) = sharded(text);
        assert_eq!(race(8, |_| limiter.try_acquire(1).is_ok().into()), 8);
        assert_eq!(drain(|| limiter.try_acquire(1).is_ok()), burst - 8);
    }
}

#[test]
fn a_refusal_names_the_whole_take() {
    let (limiter, _) = sharded("100_000/s");
    let message = limiter.try_acquire(95_000).unwrap_err().to_string();
    assert!(message.contains("a take of 95000 "), "{message}");
}

/// Thread-locals are dropped in no promised order, so this has one on each side of the first take.
#[test]
fn a_take_from_a_thread_locals_drop_is_answered() {
    struct TakeOnDrop(Arc<ShardedLimiter>, mpsc::Sender<bool>);
    impl Drop for TakeOnDrop {
        fn drop(&mut self) {
            self.1.send(self.0.try_acquire(1).is_ok()).unwrap();
        }
    }
    thread_local! {
        static BEFORE: Cell<Option<TakeOnDrop>> = const { Cell::new(None) };
        static AFTER: Cell<Option<TakeOnDrop>> = const { Cell::new(None) };
    }
    let (limiter, (sender, answers)) = (Arc::new(sharded("100_000/s").0), mpsc::channel());
    let thread = std::thread::spawn(move || {
        BEFORE.set(Some(TakeOnDrop(limiter.clone(), sender.clone())));
        limiter.try_acquire(1).unwrap();
        AFTER.set(Some(TakeOnDrop(limiter, sender)));
    });
    thread.join().unwrap();
    assert_eq!(answers.iter().collect::<Vec<_>>(), [true, true]);
}
