//! Changes of quota, partial takes and late charges.

use crate::{drain, manual, ms, quota, race};

#[test]
fn a_change_keeps_the_tokens_cut_to_the_new_burst_and_adds_an_upgrade() {
    let shapes = ["/s", "/h fixed window", " total"];
    for (from, to) in shapes.iter().flat_map(|from| shapes.map(|to| (from, to))) {
        let more = if to == " total" { 0 } else { 40 };
        let lowered = if to.ends_with("window") { 1 } else { 5 };
        for (taken, burst, left) in
            [(4, 50, 6 + more), (4, 5, lowered), (10, 50, more), (0, 50, 50), (0, 0, 0)]
        {
            let (limiter, _) = manual(&format!("10{from}"));
            limiter.try_acquire(taken).unwrap();
            limiter.set_quota(quota(&format!("{burst}{to}")));
            assert_eq!(limiter.quota(), quota(&format!("{burst}{to}")));
            assert_eq!(drain(|| limiter.try_acquire(1).is_ok()), left, "10{from} to {burst}{to}");
        }
    }
}

#[test]
fn a_change_keeps_a_fraction_even_by_way_of_a_total() {
    let (limiter, clock) = manual("1/s");
    limiter.try_acquire(1).unwrap();
    clock.advance(ms(500));
    limiter.set_quota(quota("7 total"));
    clock.advance(ms(9_000));
    limiter.set_quota(quota("2/s"));
    assert_eq!(limiter.try_acquire(1).unwrap_err().retry_after(), Some(ms(250)));
}

#[test]
fn a_change_cuts_debt_to_the_new_burst() {
    let (limiter, _) = manual("100/s");
    limiter.charge(200);
    limiter.set_quota(quota("10/s"));
    assert_eq!(limiter.try_acquire(1).unwrap_err().retry_after(), Some(ms(1_100)));
}

#[test]
fn changes_racing_with_takers_mint_and_lose_nothing() {
    let (limiter, _) = manual("200_000 total");
    limiter.try_acquire(1).unwrap();
    let quotas = ["200_000/h", "200_000/s fixed window", "1_000_000 total"].map(quota);
    let admitted = race(4, |thread| match thread {
        0 => {
            quotas.iter().cycle().take(100_000).map(|quota| limiter.set_quota(*quota)).count()
                - 100_000
        }
        _ => drain(|| limiter.try_acquire(1).is_ok()),
    });
    assert_eq!(admitted, 199_999);
}

#[test]
fn debt_is_paid_before_any_take() {
    let (limiter, clock) = manual("50/s");
    assert_eq!(limiter.charge(70), 0);
    assert_eq!(limiter.acquire_up_to(10), 0);
    assert_eq!(limiter.try_acquire(0).unwrap_err().retry_after(), Some(ms(400)));
    clock.advance(ms(400));
    assert!(limiter.try_acquire(1).is_err());
    clock.advance(ms(20));
    assert!(limiter.try_acquire(1).is_ok());
}

#[test]
fn a_huge_charge_takes_all_it_can_and_reports_the_rest() {
    let (limiter, _) = manual("50/s");
    assert_eq!(limiter.charge(u64::MAX), u64::MAX - 100);
    assert_eq!(limiter.status().reset_after(), Some(ms(2_000)));
    limiter.reset();
    assert_eq!(limiter.acquire_up_to(u64::MAX), 50);
}

#[test]
fn a_starting_level_stops_at_the_burst() {
    for (start, at_first, later) in [(0, 0, 1), (3, 3, 4), (10, 5, 5)] {
        let (limiter, clock) = manual("1/s burst 5");
        let limiter = limiter.starting_with(start);
        assert_eq!(limiter.status().remaining(), at_first);
        clock.advance(ms(1_000));
        assert_eq!(limiter.status().remaining(), later);
        assert_eq!(limiter.try_acquire(6).unwrap_err().retry_after(), None);
    }
}
