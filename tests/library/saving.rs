//! State that survives a restart.

use crate::exact::random_quota;
use crate::{ms, quota, race, seeds, timestamps, windows};
use atomic_limiter::{Clock, KeyedLimiter, Quota, RateLimiter};
use std::time::{Duration, UNIX_EPOCH};

const HOUR: Duration = Duration::from_secs(3_600);

/// The clock of a process that starts so many hours after midnight on a Monday.
fn at(hours: u32) -> Clock {
    Clock::manual_at(UNIX_EPOCH + (20_003 * 24 + hours) * HOUR)
}

fn keyed(text: &str, clock: &Clock) -> KeyedLimiter<String> {
    KeyedLimiter::with_clock(quota(text), clock.clone())
}

/// Both kinds of limiter take and save at one hour, and others restore that at another. Gives the tokens
/// then left, and the whole hours until the bucket is full.
fn restart((old, hour): (&str, u32), n: u64, (new, later): (&str, u32)) -> (u64, Option<u64>) {
    let clock = at(0);
    let (one, keys) = (RateLimiter::with_clock(quota(old), clock.clone()), keyed(old, &clock));
    clock.advance(hour * HOUR);
    assert_eq!((one.charge(n), keys.charge("key", n)), (0, 0));
    let (new_one, new_keys) =
        (RateLimiter::with_clock(quota(new), at(later)), keyed(new, &at(later)));
    new_one.restore(&one.save()).unwrap();
    new_keys.restore(&keys.save().unwrap()).unwrap();
    let status = new_one.status();
    assert_eq!(new_keys.status("key"), status, "{old} to {new}");
    (status.remaining(), status.reset_after().map(|wait| (wait + ms(1)).as_secs() / 3_600))
}

#[test]
fn the_time_between_is_credited_and_windows_keep_their_edges() {
    for (text, n, later, expected) in [
        ("240/day", 100, 13, (170, Some(7))),
        ("240/day", 300, 13, (0, Some(27))),
        ("240/day", 100, 1_000_000, (240, Some(0))),
        ("100 total", 70, 1_000_000, (30, None)),
        ("100/day fixed window", 70, 13, (30, Some(11))),
        ("100/day fixed window", 170, 25, (30, Some(23))),
        ("100 per calendar day", 70, 23, (30, Some(1))),
        ("100 per calendar day", 70, 24, (100, Some(0))),
        ("100 per calendar week", 70, 100, (30, Some(68))),
        ("100/20h sliding window", 70, 30, (30, Some(1))),
        ("100/20h sliding window", 70, 31, (100, Some(0))),
    ] {
        assert_eq!(restart((text, 10), n, (text, later)), expected, "{text} at {later}");
    }
}

#[test]
fn a_date_that_went_back_credits_nothing() {
    for (text, hours) in
        [("240/day", 7), ("240/day fixed window", 18), ("240/20h sliding window", 21)]
    {
        assert_eq!(restart((text, 30), 70, (text, 2)), (170, Some(hours)), "{text}");
    }
    for (later, hours) in [(23, 25), (0, 48)] {
        let (old, new) = ("100 per calendar day", "99 per calendar day");
        assert_eq!(restart((old, 25), 1, (old, later)), (99, Some(hours)));
        assert_eq!(restart((old, 25), 100, (new, later)), (0, Some(hours)));
    }
    // A second restart while the date is still behind does not open the saved window again either.
    let (old, clock) = (keyed("5 per calendar day", &at(25)), at(23));
    old.try_acquire("key", 4).unwrap();
    let new = [(); 2].into_iter().fold(old, |old, ()| {
        let new = keyed("5 per calendar day", &clock);
        new.restore(&old.save().unwrap()).unwrap();
        new
    });
    let left = [0, 2, 24].map(|hours| {
        clock.advance(hours * HOUR);
        new.status("key").remaining()
    });
    assert_eq!(left, [1, 1, 5]);
}

#[cfg(feature = "tokio")]
#[test]
fn tokens_that_are_set_aside_for_a_waiter_are_not_saved() {
    use futures_util::FutureExt;
    for text in ["100/day", "100 per calendar day", "100/day sliding window"] {
        let new = || (RateLimiter::with_clock(quota(text), at(0)), keyed(text, &at(0)));
        let ((one, keys), (new_one, new_keys)) = (new(), new());
        assert_eq!((one.charge(10), keys.charge("key", 10)), (0, 0));
        let mut waiters = [one.acquire(100).boxed(), keys.acquire("key", 100).boxed()];
        assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
        new_one.restore(&one.save()).unwrap();
        new_keys.restore(&keys.save().unwrap()).unwrap();
        assert_eq!([new_one.status(), new_keys.status("key")].map(|it| it.remaining()), [90; 2]);
    }
}

#[test]
fn older_saved_takes_do_not_replace_a_sliding_windows_newer_ones() {
    let (text, clock) = ("100/day sliding window", at(0));
    let new = || (RateLimiter::with_clock(quota(text), clock.clone()), keyed(text, &clock));
    let (old_one, old_keys) = new();
    assert_eq!((old_one.charge(60), old_keys.charge("key", 60)), (0, 0));
    clock.advance(24 * HOUR);
    let (one, keys) = new();
    assert_eq!((one.charge(50), keys.charge("key", 50)), (0, 0));
    one.restore(&old_one.save()).unwrap();
    keys.restore(&old_keys.save().unwrap()).unwrap();
    for (hours, left) in [(0, 40), (2, 50), (25, 100)] {
        clock.advance(hours * HOUR);
        assert_eq!([one.status(), keys.status("key")].map(|it| it.remaining()), [left; 2]);
    }
}

#[test]
fn a_changed_quota_follows_the_usual_rule() {
    for (old, n, new, left) in [
        ("240/day", 240, "24/day", 10),
        ("240/day", 100, "24/day", 24),
        ("240/day", 100, "1000/day", 910),
        ("100 total", 70, "150 total", 30),
        ("5 per calendar day", 1, "1000/month", 999),
        ("100/day sliding window", 70, "80/week sliding window", 10),
        ("100/day sliding window", 70, "80/day fixed window", 10),
        ("100/day fixed window", 70, "80/day sliding window", 10),
        ("100/day", 70, "unlimited", u64::MAX),
    ] {
        assert_eq!(restart((old, 1), n, (new, 2)).0, left, "{old} to {new}");
    }
}

#[test]
fn restarting_before_every_take_agrees_with_a_list_of_every_take() {
    windows::check(|quota, clock| {
        let mut limiter = RateLimiter::with_clock(quota, clock.clone());
        move |n| {
            let snapshot = limiter.save();
            limiter = RateLimiter::with_clock(quota, clock.clone());
            limiter.restore(&snapshot).unwrap();
            limiter.try_acquire(n).into()
        }
    });
}

#[test]
fn a_restart_changes_no_answer_whatever_the_quotas_were() {
    for seed in 0..seeds(150) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut any_quota = || match rng.bool() {
            true => random_quota(&mut rng).quota,
            false => timestamps::random_case(&mut rng).0,
        };
        let (quotas, clock) = ([any_quota(), any_quota(), any_quota()], at(0));
        let new = |quota| KeyedLimiter::<u8>::with_clock(quota, clock.clone());
        let kept = new(quotas[0]);
        kept.charge(&0, rng.u64(..=quotas[0].burst_size()));
        kept.set_quota(quotas[1]);
        kept.charge(&0, rng.u64(..) >> rng.u32(..64));
        let (snapshot, restored) = (kept.save().unwrap(), new(quotas[1]));
        clock.advance(Duration::from_nanos(rng.u64(..1 << 55) >> rng.u32(..55)));
        restored.restore(&snapshot).unwrap();
        for quota in &quotas[1..] {
            let [left, restored] = [&kept, &restored].map(|limiter| {
                limiter.set_quota(*quota);
                limiter.status(&0).remaining()
            });
            // Less than a nanosecond of refill is not saved.
            let slack =
                quotas.iter().filter_map(|it| Some(it.count() / it.period()?.as_nanos() as u64));
            assert!(
                left.abs_diff(restored) <= slack.max().unwrap_or(0) + 1,
                "seed {seed}: {left}, {restored}, {quotas:?}"
            );
        }
    }
}

#[test]
fn what_was_used_under_a_larger_or_switched_off_quota_is_remembered() {
    for between in ["10/day", "unlimited", "10/day sliding window"] {
        let old = keyed("1000/day", &at(0));
        old.try_acquire("key", 990).unwrap();
        old.set_quota(quota(between));
        let new = keyed(between, &at(0));
        new.restore(&old.save().unwrap()).unwrap();
        new.set_quota(quota("1000/day"));
        assert_eq!(new.status("key").remaining(), 10, "{between}");
    }
}

#[test]
fn new_keys_share_the_edges_of_restored_ones_through_a_change_of_quota() {
    let (clock, old) = (at(9), keyed("5/day fixed window", &at(0)));
    old.try_acquire("old", 1).unwrap();
    let new = keyed("5/day fixed window", &clock);
    new.restore(&old.save().unwrap()).unwrap();
    new.set_quota(quota("7/day fixed window"));
    for key in ["old", "new"] {
        assert_eq!(new.try_acquire(key, 1).unwrap().reset_after(), Some(15 * HOUR));
    }
}

#[test]
fn own_quotas_come_back_unless_the_program_has_set_others() {
    let (old, new) = (keyed("5/day", &at(0)), keyed("5/day", &at(0)));
    for key in ["full", "used", "changed"] {
        old.set_key_quota(key, Some(quota("100/day")));
        old.charge(key, if key == "full" { 0 } else { 40 });
    }
    new.set_key_quota("changed", Some(quota("200/day")));
    new.restore(&old.save().unwrap()).unwrap();
    assert_eq!(["full", "used", "changed"].map(|key| new.status(key).remaining()), [100, 60, 160]);
    assert_eq!(new.len(), 3);
}

#[test]
fn a_bucket_in_use_keeps_whichever_has_used_more_and_the_cap_drops_no_saved_key() {
    let (old, new) = (keyed("10/day", &at(0)), keyed("10/day", &at(0)).max_keys(2));
    ["more", "less", "unseen"].into_iter().for_each(|key| _ = old.charge(key, 5));
    new.charge("more", 8);
    new.charge("less", 2);
    for _ in 0..2 {
        new.restore(&old.save().unwrap()).unwrap();
        assert_eq!(["more", "less", "unseen"].map(|key| new.status(key).remaining()), [2, 5, 5]);
        assert_eq!(new.len(), 3);
    }
    let saved = RateLimiter::new(Quota::total(10)).starting_with(5).save();
    for (before, after) in [(2, 2), (8, 5)] {
        let limiter = RateLimiter::new(Quota::total(10)).starting_with(before);
        limiter.restore(&saved).unwrap();
        assert_eq!(limiter.status().remaining(), after);
    }
}

#[test]
fn saving_and_restoring_under_load_gives_back_no_take() {
    for text in ["50 total", "50/day sliding window"] {
        let keys = KeyedLimiter::<usize>::with_clock(quota(text), at(0));
        let work = |thread| match thread {
            0 => (0..20).filter(|_| keys.restore(&keys.save().unwrap()).is_err()).count(),
            _ => (0..40_000).filter(|turn| keys.try_acquire(&(turn % 1_000), 1).is_ok()).count(),
        };
        assert_eq!((race(3, work), keys.len()), (50_000, 1_000));
    }
}

#[cfg(feature = "tokio")]
#[test]
fn a_waiter_keeps_its_place_through_a_restore() {
    use futures_util::FutureExt;
    let (clock, old) = (at(0), keyed("1/h burst 10", &at(0)));
    old.charge("key", 13);
    let new = keyed("1/h burst 10", &clock);
    new.charge("key", 9);
    let mut waiter = Box::pin(new.acquire("key", 2));
    assert!((&mut waiter).now_or_never().is_none());
    new.restore(&old.save().unwrap()).unwrap();
    let has_gone = [4, 1].map(|hours| {
        clock.advance(hours * HOUR);
        (&mut waiter).now_or_never().is_some()
    });
    assert_eq!((has_gone, new.status("key").remaining()), ([false, true], 0));
}

#[test]
fn a_damaged_or_cut_off_snapshot_is_an_error_that_changes_nothing() {
    let (old, new) = (keyed("10/day", &at(0)), keyed("10/day", &at(0)));
    ["a", "b", "c"].into_iter().for_each(|key| _ = old.charge(key, 5));
    let snapshot = old.save().unwrap();
    for place in 0..snapshot.len() - 1 {
        assert!(new.restore(&snapshot[..place]).is_err(), "cut at {place}");
        for bit in 0..8 {
            let mut damaged = snapshot.clone();
            damaged[place] ^= 1 << bit;
            // One kind of space for another, in the first line, is no damage.
            let is_space = damaged[place].is_ascii_whitespace() || damaged[place] == 0xb;
            assert!(is_space || new.restore(&damaged).is_err(), "bit {bit} of byte {place}");
        }
    }
    let text = String::from_utf8(snapshot).unwrap();
    let numbers = KeyedLimiter::<u8>::new(quota("10/day"));
    for (outcome, cause) in [
        (new.restore(b""), "empty"),
        (new.restore(b"{}"), "not a snapshot"),
        (new.restore(&text.as_bytes()[..60]), "damaged or cut off"),
        (new.restore(text.replacen(" 1 ", " 2 ", 1).as_bytes()), "format 2"),
        (new.restore(&RateLimiter::new(quota("1/s")).save()), "of a RateLimiter"),
        (numbers.restore(text.as_bytes()), "expected u8"),
    ] {
        assert!(outcome.clone().unwrap_err().to_string().contains(cause), "{outcome:?}");
    }
    assert!(new.is_empty() && numbers.is_empty());
    new.restore(format!("\u{feff}{}\n", text.replace('\n', "\r\n")).as_bytes()).unwrap();
    assert_eq!(new.len(), 3);
}

#[test]
fn a_key_that_json_cannot_hold_is_an_error() {
    let keys = KeyedLimiter::new(quota("10/day"));
    keys.charge(&std::collections::BTreeMap::from([((1, 2), 3)]), 1);
    assert!(keys.save().unwrap_err().to_string().contains("cannot be written as JSON"));
}

/// The file has snapshots that commit 34b94ff wrote, and the tokens that it said were left after a restore under a
/// quota at a date. It may never change.
#[test]
fn released_snapshots_give_the_answers_of_the_release_that_wrote_them() {
    for line in include_str!("../released/snapshots.jsonl").lines() {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        let answers: Vec<(String, u64, u64)> =
            serde_json::from_value(case["answers"].clone()).unwrap();
        let restored = |text: &str, date| {
            let clock = Clock::manual_at(UNIX_EPOCH + Duration::from_micros(date));
            let (one, keys) =
                (RateLimiter::with_clock(quota(text), clock.clone()), keyed(text, &clock));
            one.restore(case["one"].as_str().unwrap().as_bytes()).unwrap();
            keys.restore(case["keyed"].as_str().unwrap().as_bytes()).unwrap();
            (one, keys)
        };
        for (text, date, left) in &answers {
            let (one, keys) = restored(text, *date);
            keys.set_key_quota("own", Some(quota(text)));
            let all = [one.status(), keys.status("key"), keys.status("own")];
            assert_eq!(all.map(|it| it.remaining()), [*left; 3], "{}: {text}", case["made by"]);
        }
        // What a lowered bucket remembered lasts through a save in the new form.
        let ((first, date, _), (next, _, left)) = (&answers[0], answers.last().unwrap());
        let again = RateLimiter::with_clock(
            quota(next),
            Clock::manual_at(UNIX_EPOCH + Duration::from_micros(*date)),
        );
        again.restore(&restored(first, *date).0.save()).unwrap();
        assert_eq!(again.status().remaining(), *left, "{}", case["made by"]);
    }
}

#[test]
fn an_idle_limiter_keeps_its_edges_for_any_quota_that_it_has_or_gets() {
    for first in ["5/day fixed window", "5/s"] {
        let (clock, window) = (at(0), quota("5/day fixed window"));
        let (old_one, old_keys) =
            (RateLimiter::with_clock(quota(first), clock.clone()), keyed(first, &clock));
        for has_own in [false, true] {
            old_keys.set_key_quota("own", has_own.then_some(window));
            let (one, keys) = (RateLimiter::with_clock(quota(first), at(9)), keyed(first, &at(9)));
            keys.set_key_quota("own", has_own.then_some(window));
            one.restore(&old_one.save()).unwrap();
            keys.restore(&old_keys.save().unwrap()).unwrap();
            one.set_quota(window);
            keys.set_quota(window);
            for answer in
                [one.try_acquire(1), keys.try_acquire("new", 1), keys.try_acquire("own", 1)]
            {
                assert_eq!(answer.unwrap().reset_after(), Some(15 * HOUR), "{first}");
            }
        }
    }
}

#[test]
fn a_reset_mends_a_snapshot_from_a_date_far_ahead_and_new_keys_never_see_it() {
    let (text, ahead) = ("5 per calendar day", at(10 * 365 * 24));
    let (old_one, old_keys) =
        (RateLimiter::with_clock(quota(text), ahead.clone()), keyed(text, &ahead));
    assert_eq!((old_one.charge(5), old_keys.charge("key", 5)), (0, 0));
    let (one, keys) = (RateLimiter::with_clock(quota(text), at(1)), keyed(text, &at(1)));
    one.restore(&old_one.save()).unwrap();
    keys.restore(&old_keys.save().unwrap()).unwrap();
    assert!(one.try_acquire(1).is_err() && keys.try_acquire("key", 1).is_err());
    let newcomer = keys.try_acquire("new", 5);
    one.reset();
    keys.reset("key");
    for answer in [one.try_acquire(5), keys.try_acquire("key", 5), newcomer] {
        assert_eq!(answer.unwrap().reset_after(), Some(23 * HOUR));
    }
}
