use crate::{manual, ms, quota, race};
use atomic_limiter::{Clock, KeyedLimiter, try_acquire_all};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::Duration;

pub fn keyed<K>(text: &str) -> (KeyedLimiter<K>, Clock) {
    let clock = Clock::manual();
    (KeyedLimiter::with_clock(quota(text), clock.clone()), clock)
}

/// Enough calls, on a key that is not held, for every shard to be swept.
pub fn pass_traffic(limiter: &KeyedLimiter<u64>) {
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
                0 => clock.advance(ms(rng.u64(..90_000))),
                1..10 => clock.advance(ms(rng.u64(..3_000))),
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
    let (limiter, clock) = keyed::<u64>("1/s");
    for key in 0..100_000 {
        limiter.try_acquire(&key, 1).unwrap();
        clock.advance(ms(10));
        assert!(limiter.len() <= 9_000, "the keys of 90 seconds");
    }
    assert!((99_901..100_000).all(|key| limiter.try_acquire(&key, 1).is_err()));
}

#[test]
fn a_key_that_refills_between_its_takes_stays_held() {
    let (limiter, clock) = keyed::<u64>("1000/s");
    for _ in 0..20 {
        (0..5_000).for_each(|key| _ = limiter.try_acquire(&key, 1));
        clock.advance(ms(10_000));
        pass_traffic(&limiter);
        assert_eq!(limiter.len(), 5_000);
    }
}

/// One call a second is all the traffic that there is.
#[test]
fn a_full_key_is_gone_within_ninety_seconds() {
    for text in ["10/s", "10/s fixed window", "10/s sliding window"] {
        let (numbers, clock) = keyed::<u64>(text);
        let texts = KeyedLimiter::<String>::with_clock(quota(text), clock.clone());
        for key in 0..20_000 {
            numbers.try_acquire(&key, 1).unwrap();
            texts.try_acquire(&key.to_string(), 1).unwrap();
        }
        numbers.pause_for(&0, ms(1_000));
        for _ in 0..90 {
            clock.advance(ms(1_000));
            _ = (numbers.status(&0), texts.status(""));
        }
        assert_eq!((numbers.len(), texts.len()), (0, 0), "{text}");
    }
}

/// There are so many that each sweep of a shard sees only a part of it.
#[test]
fn full_keys_among_thousands_that_owe_are_gone_within_ninety_seconds() {
    let (limiter, clock) = keyed::<(u64, bool)>("1/s burst 1000");
    let with_is_light = |key| (key, key % 20 == 0);
    (0..400_000)
        .map(with_is_light)
        .for_each(|key| _ = limiter.try_acquire(&key, if key.1 { 1 } else { 1_000 }));
    for _ in 0..90 {
        clock.advance(ms(1_000));
        (0..20).for_each(|_| _ = limiter.status(&(0, false)));
    }
    assert_eq!(limiter.len(), 380_000);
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
fn takes_racing_with_growth_and_sweeps_get_exactly_one_burst_a_round() {
    let (limiter, clock) = keyed::<u64>("2/s");
    for round in 0..6 {
        let keys = round * 10_000..round * 10_000 + 40_000;
        assert_eq!(
            race(4, |_| keys.clone().filter(|key| limiter.try_acquire(key, 1).is_ok()).count()),
            80_000
        );
        clock.advance(ms(60_000));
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

#[test]
fn entries_lists_each_key_once_with_its_status() {
    let (limiter, _) = keyed::<u64>("100/h");
    (0..5_000).for_each(|key| _ = limiter.try_acquire(&key, 1 + key % 100));
    limiter.set_quota(quota("50/h"));
    (5_000..6_000).for_each(|key| _ = limiter.try_acquire(&key, 1));
    limiter.set_key_quota(&6_000, Some(quota("7/s")));
    let mut listed: Vec<_> = limiter.entries().collect();
    listed.sort_by_key(|(key, _)| *key);
    assert_eq!(listed, (0..=6_000).map(|key| (key, limiter.status(&key))).collect::<Vec<_>>());

    limiter.entries().for_each(|(key, _)| limiter.reset(&key));
    assert!(limiter.entries().all(|(_, status)| status.remaining() == status.limit()));
}

#[test]
fn a_batch_answers_as_its_takes_would_one_by_one() {
    let texts = ["3/s burst 5", "4/2s fixed window", "500 total", "1000/s burst 5"];
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (batched, clock) = keyed::<String>(texts[seed as usize % 4]);
        let single = KeyedLimiter::with_clock(batched.quota(), clock.clone());
        for limiter in [&batched, &single] {
            limiter.set_key_quota("0", Some(quota("9/s")));
        }
        for _ in 0..50 {
            let size = |rng: &mut fastrand::Rng| rng.choice([0, 1, 1, 2, 6, u64::MAX]).unwrap();
            let takes: Vec<_> =
                (0..rng.usize(..100)).map(|_| (rng.u8(..40).to_string(), size(&mut rng))).collect();
            let takes = takes.iter().map(|(key, n)| (key.as_str(), *n));
            let mut answers = Vec::new();
            batched.try_acquire_each(takes.clone(), |index, answer| answers.push((index, answer)));
            let expected = takes.map(|(key, n)| single.try_acquire(key, n)).enumerate();
            assert_eq!(answers, expected.collect::<Vec<_>>(), "seed {seed}");
            clock.advance(ms(rng.u64(..1_500)));
        }
    }
}

#[test]
fn a_batch_of_known_keys_reads_the_clock_once() {
    let reads = Arc::new(AtomicUsize::new(0));
    let counted = reads.clone();
    let clock = Clock::from_fn(move || {
        counted.fetch_add(1, SeqCst);
        Duration::ZERO
    });
    let limiter = KeyedLimiter::<u64>::with_clock(quota("3/h"), clock);
    let keys: Vec<_> = (0..32).map(|index| index % 8).collect();
    (0..8).for_each(|key| _ = limiter.try_acquire(&key, 1));
    let (before, mut passed) = (reads.load(SeqCst), 0);
    limiter
        .try_acquire_each(keys.iter().map(|key| (key, 1)), |_, it| passed += u8::from(it.is_ok()));
    assert_eq!((passed, reads.load(SeqCst) - before), (16, 1));
}

#[test]
fn batches_racing_with_growth_get_exactly_one_burst() {
    let (limiter, _) = keyed::<u64>("3/h");
    let keys: Vec<_> = (0..60_000).map(|index| index / 2).collect();
    let passed = race(4, |_| {
        let mut passed = 0;
        limiter.try_acquire_each(keys.iter().map(|key| (key, 1)), |_, answer| {
            passed += usize::from(answer.is_ok());
        });
        passed
    });
    assert_eq!(passed, 90_000);
}

/// A key that runs a hook when it is cloned, as a rebuild does under its shard's lock.
#[derive(Debug)]
struct Hooked(u64, Option<Arc<dyn Hook>>);

trait Hook: Send + Sync + std::fmt::Debug {
    fn run(&self);
}

impl Clone for Hooked {
    fn clone(&self) -> Self {
        self.1.iter().for_each(|hook| hook.run());
        Self(self.0, self.1.clone())
    }
}

impl PartialEq for Hooked {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Hooked {}

/// All these keys collide, so they share one shard.
impl std::hash::Hash for Hooked {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

#[test]
fn a_known_key_is_served_while_its_tables_rebuild_is_stalled() {
    #[derive(Debug)]
    struct Stall(AtomicUsize, Barrier);
    impl Hook for Stall {
        fn run(&self) {
            // The first clone stores the key, and the second is a rebuild's.
            if self.0.fetch_add(1, SeqCst) == 1 {
                self.1.wait();
                self.1.wait();
            }
        }
    }
    let (limiter, clock) = keyed::<Hooked>("5/h");
    let stall = Arc::new(Stall(AtomicUsize::new(0), Barrier::new(2)));
    limiter.try_acquire(&Hooked(0, Some(stall.clone())), 1).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| (1..50).for_each(|key| _ = limiter.try_acquire(&Hooked(key, None), 1)));
        stall.1.wait();
        // Every shard's sweep is now due as well.
        clock.advance(ms(10_000));
        let passed = (0..300).filter(|_| limiter.try_acquire(&Hooked(0, None), 1).is_ok()).count();
        stall.1.wait();
        assert_eq!(passed, 4);
    });
    assert_eq!(limiter.status(&Hooked(0, None)).remaining(), 0);
}

#[test]
fn an_unlimited_key_is_served_while_its_shard_is_locked() {
    #[derive(Debug)]
    struct Stall(Barrier);
    impl Hook for Stall {
        fn run(&self) {
            self.0.wait();
            self.0.wait();
        }
    }
    let (limiter, _) = keyed::<Hooked>("unlimited");
    limiter.set_key_quota(&Hooked(1, None), Some(quota("1/h")));
    let stall = Arc::new(Stall(Barrier::new(2)));
    std::thread::scope(|scope| {
        scope.spawn(|| limiter.pause_for(&Hooked(0, Some(stall.clone())), ms(1_000)));
        stall.0.wait();
        let mut passed = Vec::new();
        let [limited, free] = [1, 2].map(|key| Hooked(key, None));
        passed.extend([&limited, &free, &limited].map(|key| limiter.try_acquire(key, 1).is_ok()));
        limiter.try_acquire_each([(&free, 9), (&limited, 1)], |_, it| passed.push(it.is_ok()));
        passed.push(limiter.acquire_up_to(&free, 5) == 5 && limiter.charge(&free, 5) == 0);
        passed.push(try_acquire_all([(&limiter.key(&free), 1)]).is_ok());
        stall.0.wait();
        assert_eq!(passed, [true, true, false, true, false, true, true]);
    });
}

#[test]
fn a_key_between_two_quotas_of_its_own_never_passes_as_unlimited() {
    let (limiter, _) = keyed::<u64>("unlimited");
    limiter.set_key_quota(&0, Some(quota("0/s")));
    let passed = race(2, |thread| {
        let change = |turn: usize| {
            limiter.set_key_quota(&0, Some(quota(["0/s", "0 total"][turn % 2])));
            false
        };
        let take = || (0..10).any(|_| limiter.try_acquire(&0, 1).is_ok());
        (0..10_000).filter(|turn| if thread == 0 { change(*turn) } else { take() }).count()
    });
    assert_eq!(passed, 0);
}

#[test]
fn a_panic_in_a_keys_clone_changes_nothing() {
    #[derive(Debug)]
    struct Panic(AtomicUsize);
    impl Hook for Panic {
        fn run(&self) {
            assert_ne!(self.0.fetch_add(1, SeqCst), 1, "the hook panics once");
        }
    }
    let (limiter, _) = keyed::<Hooked>("1/h");
    let passes =
        |key| std::panic::catch_unwind(|| limiter.try_acquire(&Hooked(key, None), 1).is_ok());
    limiter.try_acquire(&Hooked(0, Some(Arc::new(Panic(0.into())))), 1).unwrap();
    assert_eq!((1..50).filter(|key| passes(*key).is_err()).count(), 1);
    assert_eq!(limiter.len(), 49);
    assert_eq!((0..50).filter(|key| passes(*key).unwrap()).count(), 1);
}

#[test]
fn a_panic_in_a_keys_clone_during_a_change_of_quota_forgives_nothing() {
    #[derive(Debug)]
    struct Countdown(AtomicUsize);
    impl Hook for Countdown {
        fn run(&self) {
            assert_ne!(self.0.fetch_sub(1, SeqCst), 1, "the hook panics once");
        }
    }
    let mut panics = 0;
    for clones in 1..50 {
        let (limiter, _) = keyed::<Hooked>("1/h");
        let countdown = Arc::new(Countdown(usize::MAX.into()));
        let key = |key| Hooked(key, Some(countdown.clone()));
        limiter.set_key_quota(&key(40), Some(quota("1/day")));
        (0..=40).for_each(|index| _ = limiter.try_acquire(&key(index), 1).unwrap());
        countdown.0.store(clones, SeqCst);
        let changed = std::panic::catch_unwind(|| limiter.set_quota(quota("1/week")));
        panics += usize::from(changed.is_err());
        countdown.0.store(usize::MAX, SeqCst);
        assert_eq!((limiter.len(), limiter.entries().count()), (41, 41));
        assert!((0..=40).all(|index| limiter.try_acquire(&key(index), 1).is_err()));
    }
    assert!(panics > 40, "the key that stays was cloned too");
}

#[test]
fn full_keys_leave_even_if_all_hashes_are_the_same() {
    let (limiter, clock) = keyed::<Hooked>("1/s burst 1000");
    (0..1_500).for_each(|key| {
        _ = limiter.try_acquire(&Hooked(key, None), if key < 1_000 { 1_000 } else { 1 })
    });
    for _ in 0..90 {
        clock.advance(ms(1_000));
        _ = limiter.status(&Hooked(0, None));
    }
    assert_eq!(limiter.len(), 1_000);
}
