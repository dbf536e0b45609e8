use crate::{drain, manual, ms, quota, race};
use atomic_limiter::{Clock, KeyedLimiter, try_acquire_all};
use std::time::Duration;

fn keyed<K: std::hash::Hash + Eq>(text: &str) -> (KeyedLimiter<K>, Clock) {
    let clock = Clock::manual();
    (KeyedLimiter::with_clock(quota(text), clock.clone()), clock)
}

/// Enough calls, on a key that is not held, for every shard to be swept.
fn pass_traffic(limiter: &KeyedLimiter<u64>) {
    (0..200).for_each(|_| _ = limiter.status(&u64::MAX));
}

/// The bursts are equal, since a key that leaves forgets a larger one that a limiter would not.
#[test]
fn each_key_answers_as_a_limiter_of_its_own_would_through_any_eviction() {
    let texts = ["3/s burst 5", "4/2s burst 5 fixed window", "5 total", "1000/s burst 5"];
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (limiter, clock) = keyed::<usize>(texts[seed as usize % 4]);
        let direct = [(); 5]
            .map(|()| atomic_limiter::RateLimiter::with_clock(limiter.quota(), clock.clone()));
        let mut own = [false; 5];
        for _ in 0..3_000 {
            let (key, n, other) = (rng.usize(..5), rng.u64(..7), quota(rng.choice(texts).unwrap()));
            match rng.u8(..100) {
                0..10 => clock.advance(ms(rng.u64(..3_000))),
                10..60 => assert_eq!(limiter.try_acquire(&key, n), direct[key].try_acquire(n)),
                60..70 => assert_eq!(limiter.acquire_up_to(&key, n), direct[key].acquire_up_to(n)),
                70..80 => assert_eq!(limiter.charge(&key, n), direct[key].charge(n)),
                80..90 => (_, _) = (limiter.refund(&key, n), direct[key].refund(n)),
                90..95 => (_, _) = (limiter.reset(&key), direct[key].reset()),
                95..98 => {
                    own[key] = rng.bool();
                    limiter.set_key_quota(&key, own[key].then_some(other));
                    direct[key].set_quota(if own[key] { other } else { limiter.quota() });
                }
                _ => {
                    limiter.set_quota(other);
                    (0..5).filter(|key| !own[*key]).for_each(|key| direct[key].set_quota(other));
                }
            }
            assert_eq!(limiter.status(&key), direct[key].status(), "seed {seed}");
        }
    }
}

#[test]
fn looking_refunding_and_being_refused_store_nothing() {
    let (limiter, _) = keyed::<String>("5/s");
    assert_eq!(limiter.status("a").remaining(), 5);
    limiter.refund("b", 1);
    limiter.reset("c");
    assert!(limiter.try_acquire("d", 6).is_err());
    assert!(limiter.try_acquire("e", 0).is_ok());
    limiter.set_key_quota("f", None);
    assert!(limiter.is_empty());
}

#[test]
fn a_stream_of_new_keys_leaves_few_behind() {
    let (limiter, clock) = keyed::<u64>("1000/s burst 1");
    for key in 0..1_000_000 {
        limiter.try_acquire(&key, 1).unwrap();
        clock.advance(Duration::from_micros(1));
        assert!(limiter.len() < 40_000);
    }
    assert!((999_001..1_000_000).all(|key| limiter.try_acquire(&key, 1).is_err()));
}

#[test]
fn a_spike_is_swept_by_calls_on_one_key_and_no_key_that_owes_goes_with_it() {
    let (limiter, clock) = keyed::<u64>("1/s burst 100");
    (0..100_000).for_each(|key| _ = limiter.try_acquire(&key, if key < 1_000 { 100 } else { 1 }));
    assert_eq!(limiter.len(), 100_000);
    clock.advance(ms(99_999));
    (0..200).for_each(|_| _ = limiter.try_acquire(&0, 100));
    assert_eq!(limiter.len(), 1_000);
    assert!((0..1_000).all(|key| limiter.status(&key).remaining() == 99));
}

#[test]
fn a_flood_past_the_cap_is_limited_and_leaves_known_keys_alone() {
    let (limiter, clock) = keyed::<u64>("2/h");
    let limiter = limiter.max_keys(100);
    (0..100).for_each(|key| _ = limiter.try_acquire(&key, 1));
    assert_eq!(limiter.overflowed(), 0);
    assert_eq!(drain(|| limiter.try_acquire(&100, 1).is_ok()), 2);
    let admitted = (101..500_000).filter(|key| limiter.try_acquire(key, 1).is_ok()).count();
    assert!((100_000..=2 * 65_536).contains(&admitted));
    assert_eq!((limiter.len(), limiter.overflowed()), (100, admitted as u64 + 2));
    assert!((0..100).all(|key| drain(|| limiter.try_acquire(&key, 1).is_ok()) == 1));

    limiter.reset(&100);
    assert!(limiter.try_acquire(&100, 1).is_err(), "a shared bucket takes no refund");
    clock.advance(ms(3_602_000));
    pass_traffic(&limiter);
    assert!(limiter.is_empty());
}

#[test]
fn a_key_that_moves_out_of_overflow_gets_no_second_burst() {
    let (limiter, clock) = keyed::<u64>("1/s burst 10");
    let limiter = limiter.max_keys(1);
    limiter.try_acquire(&0, 1).unwrap();
    limiter.try_acquire(&1, 10).unwrap();
    limiter.set_quota(quota("1/s burst 20"));
    limiter.reset(&0);
    clock.advance(ms(3_000));
    pass_traffic(&limiter);
    assert_eq!(drain(|| limiter.try_acquire(&1, 1).is_ok()), 3 + 10, "the refill and the upgrade");
    assert_eq!((limiter.len(), limiter.overflowed()), (1, 1));
}

#[test]
fn takes_racing_with_growth_and_sweeps_get_exactly_one_burst_a_round() {
    let (limiter, clock) = keyed::<u64>("2/s");
    for round in 0..6 {
        let keys = round * 10_000..round * 10_000 + 40_000;
        assert_eq!(
            race(4, |_| keys.clone().filter(|key| limiter.try_acquire(key, 1).is_ok()).count()),
            80_000
        );
        clock.advance(ms(3_000));
    }
}

#[test]
fn a_refused_key_does_not_drain_a_global_limit() {
    let ((users, _), (global, _)) = (keyed::<String>("2/s"), manual("10/s"));
    assert_eq!(
        (0..50).filter(|_| try_acquire_all([(&global, 1), (&users.key("a"), 1)]).is_ok()).count(),
        2
    );
    assert_eq!(global.status().remaining(), 8);
}

#[cfg(feature = "tokio")]
#[test]
fn each_key_has_its_own_line_which_follows_its_quota() {
    use crate::tasks::Task;
    let (limiter, clock) = keyed::<String>("1/s burst 4");
    let [a, mut b, mut c] = ["a", "b", "c"].map(|key| {
        limiter.acquire_blocking(key, 4).unwrap();
        Task::queue(limiter.acquire(key, 4))
    });
    assert!(limiter.acquire_blocking_timeout("a", 1, ms(4_999)).is_err());
    let behind_a = Task::queue(limiter.acquire_timeout("a", 1, ms(5_000)));
    limiter.refund("b", 4);
    limiter.set_key_quota("c", Some(quota("1/s")));
    assert_eq!([b.answer(), c.answer()], [Some(true), Some(false)]);
    clock.advance(ms(2_000));
    limiter.set_quota(quota("2/s burst 4"));
    a.ends_in(&clock, ms(1_000));
    behind_a.ends_in(&clock, ms(500));
}
