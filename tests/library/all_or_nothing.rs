use crate::{drain, manual, ms, quota, race};
use atomic_limiter::{RateLimiter, try_acquire_all};

#[test]
fn a_refusal_by_one_costs_the_others_nothing() {
    let (window, clock) = manual("10/min fixed window");
    let steady = RateLimiter::with_clock(quota("1/s"), clock.clone());
    let both = || try_acquire_all([(&window, 1), (&steady, 1)]);
    assert_eq!(both().unwrap().map(|status| status.remaining()), [9, 0]);
    assert_eq!(both().unwrap_err().index(), 1);
    assert_eq!(window.status().remaining(), 9);
    clock.advance(ms(1_000));
    assert_eq!(both().unwrap()[0].remaining(), 8);
}

#[test]
fn a_refusal_names_the_longest_wait_wherever_it_stands() {
    let [second, another, third, hour, never] =
        ["1/s", "1/s", "1/s", "1/h", "1 total"].map(|text| manual(text).0.starting_with(0));
    let refusal = |a, b, c| {
        let refused = try_acquire_all([(a, 1), (b, 1), (c, 1)]).unwrap_err();
        assert_eq!(refused.denied().retry_after(), refused.retry_after());
        (refused.index(), refused.retry_after())
    };
    assert_eq!(refusal(&hour, &second, &another), (0, Some(ms(3_600_000))));
    assert_eq!(refusal(&second, &another, &hour), (2, Some(ms(3_600_000))));
    assert_eq!(refusal(&second, &another, &third), (0, Some(ms(1_000))));
    assert_eq!(refusal(&hour, &never, &second), (1, None));
}

#[test]
fn a_take_that_fails_after_its_look_is_undone() {
    for text in ["3/s", "3/s fixed window", "3 total"] {
        let (limiter, _) = manual(text);
        assert_eq!(try_acquire_all([(&limiter, 2), (&limiter, 2)]).unwrap_err().index(), 1);
        assert_eq!(limiter.status().remaining(), 3);
    }
}

#[test]
fn racing_takes_charge_both_or_neither() {
    let (large, small) = (manual("100_000 total").0, manual("50_000 total").0);
    assert_eq!(race(4, |_| drain(|| try_acquire_all([(&large, 1), (&small, 1)]).is_ok())), 50_000);
    assert_eq!(large.status().remaining(), 50_000);
}

#[test]
fn a_bucket_that_is_named_twice_must_have_enough_for_both() {
    let limiter = std::sync::Arc::new(manual("10/s").0);
    let retry = |a, b| try_acquire_all([(&limiter, a), (&*limiter, b)]).unwrap_err().retry_after();
    assert_eq!((retry(6, 6), retry(u64::MAX, 2)), (None, None));
    limiter.try_acquire(7).unwrap();
    assert_eq!((retry(2, 2), retry(4, 4)), (Some(ms(100)), Some(ms(500))));

    #[cfg(feature = "keyed")]
    {
        let keys = atomic_limiter::KeyedLimiter::<u8>::new(quota("10/day"));
        let both = |a, b| try_acquire_all([(&keys.key(&a), 6), (&keys.key(&b), 6)]);
        assert_eq!(both(0, 0).unwrap_err().retry_after(), None);
        assert!(both(0, 1).is_ok() && both(0, 1).unwrap_err().retry_after().is_some());
    }
}
