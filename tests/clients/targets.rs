//! How much of our own layer's limit a pacer uses, and how much of what it sends is refused.

use crate::crawl::{Crawl, Publishes};

fn check(publishes: Publishes, quotas: &[(&'static str, u64)], used: f64, refused: f64) {
    let crawl = Crawl { publishes, quotas: quotas.into(), callers: 16, round_trip: 30, seed: 7 };
    let shares = crawl.run();
    assert!(shares.used >= used && shares.refused <= refused, "{crawl:?}: {shares:?}");
}

#[test]
fn a_published_policy_is_used_to_95_percent() {
    for quota in ["20/s", "50/s burst 5", "20/s fixed window", "20/s sliding window", "100/min"] {
        check(Publishes::Policy, &[(quota, 100)], 95.0, 0.2);
    }
}

#[test]
fn what_is_left_is_enough_for_85_percent() {
    for quota in ["20/s", "50/s burst 5", "20/s fixed window", "100/10s sliding window"] {
        check(Publishes::WhatIsLeft, &[(quota, 120)], 85.0, 0.2);
    }
    check(Publishes::StateAlone, &[("100/min", 300)], 85.0, 0.2);
}

#[test]
fn refusals_alone_are_enough_for_85_percent() {
    for quota in ["20/s", "20/s burst 2", "20/s fixed window", "20/s sliding window"] {
        check(Publishes::Nothing, &[(quota, 240)], 85.0, 1.0);
    }
    check(Publishes::NotEvenRetryAfter, &[("20/s", 240)], 85.0, 1.0);
}

#[test]
fn a_limit_that_changes_is_followed() {
    check(Publishes::Nothing, &[("100/s", 120), ("20/s", 120), ("200/s", 120)], 75.0, 1.0);
}
