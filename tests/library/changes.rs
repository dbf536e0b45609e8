//! A change of quota never gives back what was used.

#[path = "../support/changes.rs"]
mod rule;

use crate::{drain, ms, quota};
use atomic_limiter::{Clock, Quota, RateLimiter, Status};
use fastrand::Rng;
use futures_util::FutureExt;

const DAY: u64 = 86_400_000;

/// One bucket, and a way to change its quota.
enum Kind {
    Direct(Box<RateLimiter>),
    #[cfg(feature = "keyed")]
    Common(Box<atomic_limiter::KeyedLimiter<u8>>),
    /// It goes back to the common quota whenever that is the one wanted.
    #[cfg(feature = "keyed")]
    Own(Box<atomic_limiter::KeyedLimiter<u8>>),
}

struct Rig(Kind, Clock);

fn rigs(first: Quota) -> impl Iterator<Item = Rig> {
    let makers: [fn(Quota, Clock) -> Kind; if cfg!(feature = "keyed") { 3 } else { 1 }] = [
        |quota, clock| Kind::Direct(RateLimiter::with_clock(quota, clock).into()),
        #[cfg(feature = "keyed")]
        |quota, clock| Kind::Common(atomic_limiter::KeyedLimiter::with_clock(quota, clock).into()),
        #[cfg(feature = "keyed")]
        |quota, clock| Kind::Own(atomic_limiter::KeyedLimiter::with_clock(quota, clock).into()),
    ];
    makers.into_iter().map(move |make| {
        let clock = Clock::manual();
        Rig(make(first, clock.clone()), clock)
    })
}

macro_rules! on_bucket {
    ($rig:expr, $($call:tt)*) => {
        match &$rig.0 {
            Kind::Direct(limiter) => limiter.$($call)*,
            #[cfg(feature = "keyed")]
            Kind::Common(keys) | Kind::Own(keys) => keys.key(&0).$($call)*,
        }
    };
}

impl Rig {
    fn change(&self, quota: Quota) {
        match &self.0 {
            Kind::Direct(limiter) => limiter.set_quota(quota),
            #[cfg(feature = "keyed")]
            Kind::Common(keys) => keys.set_quota(quota),
            #[cfg(feature = "keyed")]
            Kind::Own(keys) => keys.set_key_quota(&0, (quota != keys.quota()).then_some(quota)),
        }
    }

    fn wait(&self, milliseconds: u64) {
        self.1.advance(ms(milliseconds));
        // Each look may sweep a shard.
        (0..130).for_each(|_| _ = self.status());
    }

    fn status(&self) -> Status {
        on_bucket!(self, status())
    }

    /// Runs steps such as `take 3; to 10/day; wait 500; refund 1`.
    fn run(&self, script: &str) {
        for step in script.split("; ") {
            match step.split_once(' ').unwrap_or((step, "")) {
                ("to", text) => self.change(quota(text)),
                ("take", n) => drop(on_bucket!(self, try_acquire(n.parse().unwrap())).unwrap()),
                ("charge", n) => assert_eq!(on_bucket!(self, charge(n.parse().unwrap())), 0),
                ("refund", n) => on_bucket!(self, refund(n.parse().unwrap())),
                ("wait", milliseconds) => self.wait(milliseconds.parse().unwrap()),
                ("days", days) => self.wait(days.parse::<u64>().unwrap() * DAY),
                ("reset", _) => on_bucket!(self, reset()),
                _ => panic!("{step}"),
            }
        }
    }
}

impl rule::Subject for Rig {
    async fn set_quota(&mut self, quota: Quota) {
        self.change(quota);
    }

    async fn advance(&mut self, milliseconds: u64) {
        self.wait(milliseconds);
    }

    async fn take(&mut self, n: u64) -> bool {
        on_bucket!(self, try_acquire(n).is_ok())
    }

    async fn remaining(&mut self) -> u64 {
        self.status().remaining()
    }
}

/// Each row is the first quota, the steps, and the tokens then left on every kind of limiter.
fn check(rows: &[(&str, &str, usize)]) {
    for (first, script, left) in rows {
        for (kind, rig) in rigs(quota(first)).enumerate() {
            rig.run(script);
            let taken = drain(|| on_bucket!(rig, try_acquire(1).is_ok()));
            assert_eq!(taken, *left, "kind {kind}: {first}; {script}");
        }
    }
}

#[test]
fn lowering_and_restoring_gives_back_nothing() {
    check(&[
        ("100 total", "take 100; to 0 total; to 100 total", 0),
        ("100 total", "take 100; to 0 total; days 900; to 150 total", 0),
        ("1000/day", "take 990; to 10/day; wait 2000; to 1000/day", 10),
        ("10/day", "to 1000/day; take 990; to 10/day; wait 2000; to 1000/day", 10),
        ("1000/day", "take 990; to 10/day; take 0; to 5/day; to 100/day; to 1000/day", 10),
        ("1000/day fixed window", "take 990; to 10/day fixed window; to 1000/day fixed window", 10),
        ("1_000_000 total", "take 1; to 2/day; take 1; to 1_000_000 total", 1),
        ("100/s", "charge 200; to 10/s; to 100/s; wait 1100", 10),
    ]);
}

#[test]
fn a_sliding_window_counts_what_was_used_against_its_new_limit() {
    let first = "100/min sliding window";
    check(&[
        (first, "take 70; to 80/min sliding window", 10),
        (first, "take 70; to 200/min sliding window", 130),
        (first, "take 70; to 10/min sliding window; wait 30000; to 100/min sliding window", 30),
        (first, "take 70; to 10/min sliding window; to 10/day; to 100/min sliding window", 30),
        (first, "take 70; to 10/min sliding window; to 10/day; to 100/day", 30),
        (first, "take 70; wait 30000; take 5; to 90/min sliding window; wait 33000", 85),
        (first, "take 70; wait 30000; to 100/h sliding window; wait 3500000", 30),
        (first, "take 70; wait 30000; to 100/10s sliding window", 30),
        (first, "take 70; wait 30000; to 100/10s sliding window; wait 500", 100),
        (first, "take 70; wait 30000; to 1/s sliding window; to 100/min sliding window", 30),
        (first, "take 70; to 200 total", 30),
        (first, "take 70; to 200/month", 130),
        ("100/min", "take 70; to 80/min sliding window; wait 60000", 10),
        ("100 total", "take 70; to 100/min sliding window; wait 63000", 100),
    ]);
}

#[test]
fn a_calendar_window_changes_as_a_fixed_one_does() {
    check(&[
        ("5 per calendar day", "take 1; to 1000/month", 999),
        ("1000/month", "take 990; to 10/month; days 30; to 1000/month", 10),
        ("1000/month", "take 990; to 10/month; days 31; take 3; to 1000/month", 997),
        ("1000/day", "take 990; to 1000 per calendar week; days 3", 10),
        ("1000/day", "take 990; to 1000 per calendar week; days 4", 1000),
    ]);
}

#[test]
fn switching_a_limit_back_on_finds_its_bucket_refilled_for_the_time_between() {
    check(&[
        ("10/s", "take 10; to unlimited; take 5000; wait 300; to 10/s", 3),
        ("10 total", "take 4; to unlimited; charge 99; refund 99; days 9; to 10 total", 6),
        ("10 total", "take 4; to unlimited; reset; to 10 total", 10),
        ("10/s sliding window", "take 4; to unlimited; wait 1000; to 10/s sliding window", 6),
        ("10/s sliding window", "take 4; to unlimited; wait 1050; to 10/s sliding window", 10),
        ("10/month", "take 4; to unlimited; days 30; to 20/month", 16),
        ("1000/day", "take 990; to 10/day; to unlimited; to 1000/day", 10),
        ("unlimited", "take 5000; to 10 total", 10),
    ]);
}

#[test]
fn lowering_and_restoring_loses_nothing_if_nothing_is_taken_between() {
    check(&[
        ("100 total", "take 20; to 0 total; to 100 total", 80),
        ("100 total", "to 0 total; to 100 total", 100),
        ("1_000_000 total", "take 1; to 1/day; to 2/day; to 1_000_000 total", 999_999),
        ("1000/day", "take 400; to 1/day; refund 5; to 1000/day", 600),
        ("10/s burst 1000", "take 1000; to 10/s; wait 50000; to 10/s burst 1000", 500),
    ]);
}

#[test]
fn an_upgrade_counts_at_once_and_only_once() {
    check(&[
        ("5/day fixed window", "take 1; to 1000/day fixed window", 999),
        ("5/day", "take 1; to 1000/day", 999),
        ("5 total", "take 5; to 1000/day", 995),
        ("5/day", "take 5; to 100/day; take 95; to 5/day; to 100/day", 0),
        ("1000/day", "take 990; to 10/day; to 1500/day", 510),
        ("1000/day", "to 10/day; take 3; to 1000/day", 997),
    ]);
}

#[test]
fn a_larger_burst_is_forgotten_once_that_can_give_nothing_back() {
    check(&[
        (
            "1000/day fixed window",
            "take 500; to 10/day fixed window; days 2; take 3; to 1000/day fixed window",
            997,
        ),
        ("1000/day", "take 1000; to 10/day; days 1; take 3; to 1000/day", 997),
        ("1000/day", "take 1000; to 0 total; days 1; to 1000/day", 1000),
        ("1000/day", "take 1000; to 10/day; reset; take 3; to 1000/day", 997),
        // At the same rate, a bucket that is kept empty never pays off what it used.
        ("1/s burst 9", "take 9; to 1/s; wait 1000; take 1; wait 1000; take 1; to 1/s burst 9", 0),
    ]);
}

#[test]
fn a_total_is_restocked_by_a_refund() {
    check(&[
        ("100 total", "take 70; to 150 total", 30),
        ("100 total", "take 70; to 150 total; refund 50", 80),
        ("100 total", "to 150 total; refund 50", 150),
        ("100 total", "take 100; to 150 total; refund 50; to 200 total; refund 50", 100),
        ("100 total", "take 20; to 10 total; take 1; to 100 total; refund 90", 99),
    ]);
}

#[test]
fn no_series_of_changes_passes_more_than_the_largest_burst_and_the_highest_rate() {
    for seed in 0..crate::seeds(300) {
        let mut rng = Rng::with_seed(seed);
        let first = rule::random_quota(&mut rng, seed);
        for rig in rigs(first) {
            rule::check_series(rig, first, &mut rng.clone(), seed).now_or_never().unwrap();
        }
    }
}

/// A twin takes whatever the lowered bucket takes, and never changes.
#[test]
fn a_restored_bucket_never_has_more_than_its_twin() {
    for seed in 0..crate::seeds(300) {
        let mut rng = Rng::with_seed(seed);
        let (rate, burst) = (rng.u64(..=20), rng.u64(1..=100));
        let first = Quota::per_second(rate).burst(burst);
        for rig in rigs(first) {
            let twin = RateLimiter::with_clock(first, rig.1.clone());
            for _ in 0..40 {
                let lower_rate = if rng.bool() { rate } else { rng.u64(..=rate) };
                match rng.u8(..5) {
                    0 => rig.change(Quota::per_second(lower_rate).burst(rng.u64(..burst))),
                    1 => rig.change(first),
                    2 => rig.wait(rng.u64(..20_000) >> rng.u32(..8)),
                    _ => {
                        let taken = on_bucket!(rig, acquire_up_to(rng.u64(..=burst)));
                        assert!(twin.try_acquire(taken).is_ok(), "seed {seed}");
                    }
                }
                assert!(rig.status().remaining() <= twin.status().remaining(), "seed {seed}");
            }
        }
    }
}

#[cfg(feature = "keyed")]
#[test]
fn keys_stay_while_they_remember_a_larger_burst_and_then_leave() {
    let clock = Clock::manual();
    let keys = atomic_limiter::KeyedLimiter::<u32>::with_clock(quota("1000/day"), clock.clone());
    let held_after = |milliseconds| {
        clock.advance(ms(milliseconds));
        (0..200).for_each(|_| _ = keys.status(&u32::MAX));
        keys.len()
    };
    (0..5_000).for_each(|key| _ = keys.try_acquire(&key, 990));
    keys.set_quota(quota("10/day"));
    (5_000..6_000).for_each(|key| _ = keys.try_acquire(&key, 1));
    assert_eq!([0, DAY / 2, DAY / 2 + 2_000].map(held_after), [6_000, 5_000, 0]);
}
