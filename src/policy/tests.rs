//! A policy by itself, with requests that are only attributes.

use super::{
    Address, Attributes, Claim, Description, LimitSettings, NamedPlan, Per, Policy, Refusal,
};
use crate::clock::Clock;
use std::borrow::Cow;
use std::sync::Arc;

struct SampleRequest {
    user: &'static str,
    cost: u64,
}

impl Attributes for SampleRequest {
    fn method(&self) -> &str {
        "GET"
    }

    fn quota(&self, _: usize) -> Option<crate::Quota> {
        None
    }

    fn path(&self) -> &str {
        "/"
    }

    fn rewritten_path(&self) -> Option<String> {
        None
    }

    fn header(&self, _: &str) -> Option<&str> {
        None
    }

    fn address(&self) -> Option<Address> {
        None
    }

    fn is_exempt(&self) -> bool {
        false
    }

    fn cost(&self, _: usize) -> u64 {
        self.cost
    }

    fn key(&self, _: usize) -> Option<String> {
        Some(self.user.into())
    }

    fn plan(&self, _: usize, _: &str) -> Option<Cow<'static, str>> {
        None
    }
}

/// Five a day for each user, a hundred for those on the plan, and a total of 150 in all.
fn policy(paying: &[&str], old: Option<&Policy>) -> Arc<Policy> {
    let mut user = LimitSettings::new("user".into(), Per::Key, "5/day".parse().unwrap());
    user.plans.push(NamedPlan::new(
        "pro".into(),
        "100/day".parse().unwrap(),
        paying.iter().copied(),
    ));
    let limits =
        vec![user, LimitSettings::new("all".into(), Per::Global, "150 total".parse().unwrap())];
    let description = Description { limits, clock: Some(Clock::manual()), ..Default::default() };
    Arc::new(Policy::new(description, old).unwrap())
}

fn decide(policy: &Arc<Policy>, user: &'static str, cost: u64) -> Result<Claim, Box<Refusal>> {
    let mut claim = Claim::default();
    policy.decide(&SampleRequest { user, cost }, &mut claim).unwrap().map(|()| claim)
}

/// The tokens left under each limit, or the limit that refused.
fn left(policy: &Arc<Policy>, user: &'static str, cost: u64) -> Result<Vec<u64>, String> {
    let admission = decide(policy, user, cost).map_err(|refusal| refusal.limit().to_owned())?;
    Ok(admission.statuses().map(|(_, status)| status.remaining()).collect())
}

#[test]
fn a_request_takes_from_every_limit_or_none_and_can_be_refunded() {
    let policy = policy(&["ann", "bea"], None);
    assert_eq!(left(&policy, "cal", 6), Err("user".into()));
    assert_eq!(left(&policy, "ann", 100), Ok(vec![0, 50]));
    assert_eq!(left(&policy, "bea", 51), Err("all".into()));
    policy.refund(&mut decide(&policy, "bea", 50).unwrap(), |_| true);
    assert_eq!((left(&policy, "bea", 1), policy.reports.refusals()), (Ok(vec![99, 49]), 2));
}

#[test]
fn a_request_from_before_a_reload_does_not_move_a_key_back() {
    let old = policy(&[], None);
    assert_eq!(left(&old, "ann", 1), Ok(vec![4, 149]));
    let new = policy(&["ann"], Some(&old));
    assert_eq!(left(&old, "ann", 1), Ok(vec![98, 148]));
    assert_eq!(left(&new, "ann", 1), Ok(vec![97, 147]));
}
