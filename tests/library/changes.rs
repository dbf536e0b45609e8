//! A change of quota keeps what was used.

use crate::modelled::{KINDS, Rig};
use crate::series::{Call, Subject};
use crate::{ms, quota};
use atomic_limiter::{Quota, RateLimiter};
use fastrand::Rng;
use futures_util::FutureExt;
use std::time::Duration;

const DAY: u64 = 86_400_000;

fn rigs(first: Quota) -> impl Iterator<Item = Rig> {
    (0..KINDS).map(move |kind| Rig::new(kind, first, Duration::ZERO, None))
}

impl Rig {
    fn change(&mut self, quota: Quota) {
        self.set_quota(quota).now_or_never();
    }

    fn sleep(&mut self, milliseconds: u64) {
        self.wait(ms(milliseconds)).now_or_never();
    }

    fn make(&mut self, call: Call) -> u64 {
        self.call(call).now_or_never().unwrap()
    }

    fn left(&mut self) -> u64 {
        self.status().now_or_never().unwrap().remaining()
    }

    /// Runs steps such as `take 3; to 10/day; wait 500; refund 1`.
    fn run(&mut self, script: &str) {
        for step in script.split("; ") {
            let (verb, text) = step.split_once(' ').unwrap_or((step, ""));
            let n = text.parse().unwrap_or(0);
            match verb {
                "to" => self.change(quota(text)),
                "take" => assert_eq!(self.make(Call::Take(n)), n, "{script}"),
                "charge" => assert_eq!(self.make(Call::Charge(n)), n, "{script}"),
                "refund" => _ = self.make(Call::Refund(n)),
                "wait" => self.sleep(n),
                "days" => self.sleep(n * DAY),
                "reset" => _ = self.make(Call::Reset),
                #[cfg(feature = "serde")]
                "restart" => self.restart(Duration::ZERO),
                _ => panic!("{step}"),
            }
        }
    }
}

/// Each row is the first quota, the steps, and the tokens then left on every kind of limiter.
fn check(rows: &[(&str, &str, u64)]) {
    for (first, script, left) in rows {
        for (kind, mut rig) in rigs(quota(first)).enumerate() {
            rig.run(script);
            assert_eq!(rig.make(Call::TakeUpTo(u64::MAX)), *left, "kind {kind}: {first}; {script}");
        }
    }
}

#[test]
fn a_spell_on_another_quota_gives_a_budget_nothing_and_costs_it_only_its_takes() {
    check(&[
        ("1M/month", "take 1; to 100/month; take 1; to 1M/month", 999_998),
        ("1M/month", "take 5; to 0 total; days 3; to 1M/month", 999_995),
        ("1000/month", "take 1000; to 10/s; wait 100000; to 1000/month", 0),
        ("1000/month", "take 1000; to 1000/s; wait 100000; to 1000/month", 0),
        ("1000/month", "take 400; to 1000/s; wait 1000; to 5/min; to 2000/month", 1_600),
        ("100 total", "take 100; to 100/s; wait 1000; to 100 total", 0),
        ("100 total", "take 100; to 200/month; days 40; to 100 total", 0),
        ("100 total", "take 5; to 100/s; wait 1000; to 10 total; to 100 total", 95),
        ("100 total", "take 30; to 100/day; refund 20; to 100 total", 90),
        ("40/year", "take 7; to 10/h; take 1; to 40/year", 32),
        (
            "100/min sliding window",
            "take 50; wait 30000; take 50; to 99/s; wait 33000; to 100/min sliding window",
            50,
        ),
        ("1000/month", "charge 1500; to 9999/s; wait 1000; to 1000/month; days 31", 500),
    ]);
}

#[test]
fn a_window_has_its_burst_less_what_was_used_and_owes_none_of_that_to_the_next() {
    check(&[
        ("10000/month", "take 6000; to 1000/month", 0),
        ("10000/month", "take 6000; to 1000/month; to 7000/month", 1_000),
        ("10000/month", "take 6000; to 1000/month; days 31", 1_000),
        ("10000/month", "take 6000; to 1000/month; days 31; to 10000/month", 10_000),
        (
            "1000/month",
            "take 100; to 2000/month; take 1; to 1000/month; take 1; to 2000/month",
            1_898,
        ),
        ("1000/month", "days 30; take 1000; to 1000/week; days 1; to 1000/month", 1_000),
        ("1000/month", "take 600; to 1000/month on day 20; days 19", 1_000),
        ("1000/month", "take 600; to 1000/month on day 20; days 19; to 1000/month", 400),
        ("100 total", "take 100; to 10/month; days 31; to 2000/month", 2_000),
        ("100 total", "take 70; to 150 total; to 1000/month", 930),
        (
            "100/min sliding window",
            "take 70; to 10/min sliding window; to 10/s fixed window; wait 1000",
            10,
        ),
    ]);
}

#[test]
fn use_that_a_lower_rate_cannot_show_fades_at_its_own_rate_and_never_at_the_sum() {
    let busy = ["wait 1000; take 1"; 50].join("; ");
    let light = ["wait 2000; take 1"; 50].join("; ");
    check(&[
        ("1000/day", "take 600; to 10/day", 10),
        ("1000/day", "take 600; to 10/day; take 1; to 1000/day", 399),
        ("1000/day", "take 600; to 10/day; wait 43200000; to 1000/day", 900),
        ("1000/day", "take 600; to 10/day; wait 43200000; take 1; to 1000/day", 899),
        ("1/s burst 100", &format!("take 100; to 1/s; {busy}; to 1/s burst 100"), 0),
        ("1/s burst 100", &format!("take 100; to 1/s; {light}; to 1/s burst 100"), 50),
        ("1/s burst 100", "take 100; to 1/s; days 1; take 1; to 1/s burst 100", 99),
    ]);
}

#[cfg(feature = "serde")]
#[test]
fn a_restart_keeps_all_that_a_bucket_remembers() {
    check(&[
        ("1000/day", "take 600; to 10/day; restart; to 1000/day", 400),
        ("1000/month", "take 1000; to 1000/s; wait 1000; restart; to 1000/month", 0),
    ]);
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
        ("1_000_000 total", "take 1; to 2/day; take 1; to 1_000_000 total", 999_998),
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
        ("100 total", "take 20; to 10 total; take 1; to 100 total", 79),
    ]);
}

/// The bound is a bucket that has the largest burst and the highest rate.
#[test]
fn no_series_of_changes_passes_more_than_the_largest_burst_and_the_highest_rate() {
    for seed in 0..crate::seeds(300) {
        let mut rng = Rng::with_seed(seed);
        let quotas = [(); 3]
            .map(|()| Quota::per_second(rng.u64(..=20) >> rng.u32(..3)).burst(rng.u64(..=100)));
        let most = |part: fn(Quota) -> u64| quotas.map(part).into_iter().max().unwrap();
        for mut rig in rigs(quotas[0]) {
            let bound = Quota::per_second(most(Quota::count)).burst(most(Quota::burst_size));
            let bound = RateLimiter::with_clock(bound, rig.clock.clone());
            for _ in 0..60 {
                match rng.u8(..3) {
                    0 => rig.change(rng.choice(quotas).unwrap()),
                    1 => rig.sleep(rng.u64(..8_000) >> rng.u32(..8)),
                    _ => {
                        let taken = rig.make(Call::TakeUpTo(rng.u64(..200) >> rng.u32(..6)));
                        assert!(bound.try_acquire(taken).is_ok(), "seed {seed}");
                    }
                }
            }
        }
    }
}

#[test]
fn no_spells_on_other_quotas_give_a_budget_anything_or_cost_it_more_than_their_takes() {
    for seed in 0..crate::seeds(500) {
        let mut rng = Rng::with_seed(seed);
        let shape = rng.choice(["/month", " total", "/30days sliding window"]).unwrap();
        let count = rng.u64(1..=100);
        let [budget, lower] = [count, rng.u64(1..=count)].map(|n| quota(&format!("{n}{shape}")));
        let mut other = || {
            let shape =
                rng.choice(["/s", "/min", "/min fixed window", "/min sliding window"]).unwrap();
            quota(&format!("{}{shape}", rng.u64(1..=300)))
        };
        let quotas = [budget, budget, lower, other(), other()];
        let mut rig = Rig::new(0, budget, Duration::ZERO, None);
        let (mut own_takes, mut other_takes, mut in_force) = (rig.make(Call::Take(1)), 0, budget);
        for _ in 0..40 {
            match rng.u8(..3) {
                0 => {
                    in_force = rng.choice(quotas).unwrap();
                    rig.change(in_force);
                }
                1 => rig.sleep(rng.u64(..300_000) >> rng.u32(..12)),
                _ if [budget, lower].contains(&in_force) => {
                    own_takes += rig.make(Call::TakeUpTo(rng.u64(..30)))
                }
                _ => other_takes += rig.make(Call::TakeUpTo(rng.u64(..30))),
            }
        }
        rig.change(budget);
        let most = count.checked_sub(own_takes).unwrap_or_else(|| panic!("seed {seed}"));
        assert!((most.saturating_sub(other_takes)..=most).contains(&rig.left()), "seed {seed}");
    }
}

/// A twin takes whatever the lowered bucket takes, and never changes.
#[test]
fn a_restored_bucket_never_has_more_than_its_twin() {
    for seed in 0..crate::seeds(300) {
        let mut rng = Rng::with_seed(seed);
        let (rate, burst) = (rng.u64(..=20), rng.u64(1..=100));
        let first = Quota::per_second(rate).burst(burst);
        for mut rig in rigs(first) {
            let twin = RateLimiter::with_clock(first, rig.clock.clone());
            for _ in 0..40 {
                let lower_rate = if rng.bool() { rate } else { rng.u64(..=rate) };
                match rng.u8(..5) {
                    0 => rig.change(Quota::per_second(lower_rate).burst(rng.u64(..burst))),
                    1 => rig.change(first),
                    2 => rig.sleep(rng.u64(..20_000) >> rng.u32(..8)),
                    _ => {
                        let taken = rig.make(Call::TakeUpTo(rng.u64(..=burst)));
                        assert!(twin.try_acquire(taken).is_ok(), "seed {seed}");
                    }
                }
                assert!(rig.left() <= twin.status().remaining(), "seed {seed}");
            }
        }
    }
}

#[cfg(feature = "keyed")]
#[test]
fn keys_stay_while_they_remember_a_larger_burst_and_then_leave() {
    let clock = atomic_limiter::Clock::manual();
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
