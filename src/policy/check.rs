//! The one place where a description is checked. It also builds the lookups that a request needs.

use super::address::Networks;
use super::description::Description;
use super::error::ConfigError;
use super::limit::{LimitSettings, Per};
use super::patterns::{MAX_PATTERNS, PatternList, PatternTarget, Patterns};
use crate::limiter::named::{Digest, check_name, digest};
use crate::quota::Quota;
use http::HeaderName;
use http::header::FORWARDED;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

const MAX_LIMITS: usize = 5_000;
const MAX_PLANS: usize = 200_000;
const MAX_LISTED_KEYS: usize = 2_000_000;
const MAX_NETWORKS: usize = 1_000_000;
const MAX_BLOCK: Duration = Duration::from_secs(366 * 86_400);
const MAX_DELAY: Duration = Duration::from_secs(3_600);

/// The proxies that are believed about a client's address, and the header in which they give it.
pub(crate) struct Proxies {
    pub(crate) networks: Networks,
    /// Whether a peer that has no address is one.
    pub(crate) unix: bool,
    pub(crate) header: HeaderName,
}

/// Finds the number of a limit's plan. Plan zero is the limit's own quota, and is in neither map.
#[derive(Default)]
pub(super) struct PlanIndex {
    pub(super) by_key: HashMap<Digest, usize, ahash::RandomState>,
    pub(super) by_name: HashMap<String, usize, ahash::RandomState>,
}

pub(crate) struct Lookups {
    pub(crate) proxies: Proxies,
    pub(super) exempt_addresses: Networks,
    pub(super) patterns: Option<Patterns>,
    /// The limits that have no pattern, and so apply to every request.
    pub(super) everywhere: Vec<usize>,
    /// One for each limit.
    pub(super) plans: Vec<PlanIndex>,
}

pub(super) fn check(description: &Description) -> Result<Lookups, ConfigError> {
    let Description { limits, exempt_paths, exempt_addresses, .. } = description;
    check_sizes(description)?;
    if limits.is_empty() && description.max_concurrent.is_none() {
        return Err(ConfigError::new("there is no limit; add one, or set shadow to stop refusing"));
    }
    if description.max_keys == 0 {
        return Err(ConfigError::new("zero would refuse every client").at("max_keys"));
    }
    check_prefix(description).map_err(|cause| ConfigError::new(cause).at("ipv6_prefix"))?;

    let mut patterns = PatternList::default();
    for text in exempt_paths {
        patterns.add(text, PatternTarget::Exemption).map_err(|error| error.at("exempt_paths"))?;
    }
    let (mut names, mut plans) = (HashSet::new(), Vec::new());
    for (number, limit) in limits.iter().enumerate() {
        if !names.insert(&limit.name) {
            return Err(ConfigError::new(format!("two limits are named {:?}", limit.name)));
        }
        let in_limit = |error: ConfigError| error.in_limit(&limit.name);
        check_settings(limit).map_err(in_limit)?;
        plans.push(index_plans(limit).map_err(in_limit)?);
        for text in limit.patterns.iter().flatten() {
            patterns
                .add(text, PatternTarget::Limit(number))
                .map_err(|error| in_limit(error.at("match")))?;
        }
    }
    let patterns = patterns.build();
    patterns.iter().try_for_each(|patterns| check_exemptions(description, patterns))?;
    Ok(Lookups {
        proxies: proxies(description)?,
        exempt_addresses: Networks::parse(exempt_addresses.iter())
            .map_err(|error| error.at("exempt_addresses"))?,
        patterns,
        everywhere: (0..limits.len()).filter(|limit| limits[*limit].patterns.is_none()).collect(),
        plans,
    })
}

fn check_exemptions(description: &Description, patterns: &Patterns) -> Result<(), ConfigError> {
    if patterns.exempts_all_of("*") {
        return Err(ConfigError::new("it exempts every request; set shadow to stop refusing")
            .at("exempt_paths"));
    }
    for limit in description.limits.iter().filter(|_| !description.exempt_paths.is_empty()) {
        if let Some(text) = limit.patterns.iter().flatten().find(|it| patterns.exempts_all_of(it)) {
            let cause = format!("match: {text:?} would do nothing, since exempt_paths covers it");
            return Err(ConfigError::new(cause).in_limit(&limit.name));
        }
    }
    Ok(())
}

fn check_sizes(description: &Description) -> Result<(), ConfigError> {
    let Description { limits, exempt_paths, exempt_addresses, trusted_proxies, .. } = description;
    let plans = || limits.iter().flat_map(|limit| &limit.plans);
    let patterns = limits.iter().flat_map(|limit| &limit.patterns).flatten();
    for (count, most, what) in [
        (limits.len(), MAX_LIMITS, "limits"),
        (plans().count(), MAX_PLANS, "plans"),
        (plans().map(|plan| plan.keys.len()).sum(), MAX_LISTED_KEYS, "listed keys"),
        (patterns.count() + exempt_paths.len(), MAX_PATTERNS, "patterns"),
        (exempt_addresses.len() + trusted_proxies.len(), MAX_NETWORKS, "addresses and networks"),
    ] {
        if count > most {
            return Err(ConfigError::new(format!("it has {count} {what}, and the most is {most}")));
        }
    }
    Ok(())
}

fn check_prefix(Description { ipv6_prefix, limits, .. }: &Description) -> Result<(), String> {
    match ipv6_prefix {
        Some(bits) if !(1..=128).contains(bits) => Err(format!("found {bits}; expected 1 to 128")),
        Some(_) if limits.iter().all(|limit| limit.per == Per::Global) => {
            Err("it would do nothing, since no limit has a bucket for each address".into())
        }
        _ => Ok(()),
    }
}

fn proxies(description: &Description) -> Result<Proxies, ConfigError> {
    let Description { trusted_proxies, forwarded_header, .. } = description;
    let header = match forwarded_header.as_deref().map(header_name) {
        None => Ok(HeaderName::from_static("x-forwarded-for")),
        Some(Ok(_)) if trusted_proxies.is_empty() => {
            Err(ConfigError::new("it would do nothing, since trusted_proxies names no proxy"))
        }
        Some(Ok(name)) if name == FORWARDED => {
            Err(ConfigError::new("it must list plain addresses, which \"Forwarded\" does not"))
        }
        Some(name) => name,
    };
    let is_unix = |text: &&String| text.trim().eq_ignore_ascii_case("unix");
    let networks = Networks::parse(trusted_proxies.iter().filter(|text| !is_unix(text)));
    Ok(Proxies {
        header: header.map_err(|error| error.at("forwarded_header"))?,
        networks: networks.map_err(|error| error.at("trusted_proxies"))?,
        unix: trusted_proxies.iter().any(|text| is_unix(&text)),
    })
}

fn check_settings(limit: &LimitSettings) -> Result<(), ConfigError> {
    check_name(&limit.name).map_err(ConfigError::new)?;
    if let Per::ApiKey(header) = &limit.per {
        header_name(header)?;
    }
    let is_outside =
        |time: Option<Duration>, most| time.is_some_and(|it| it.is_zero() || it > most);
    let is_total = |quota: Quota| quota.period().is_none() && !quota.is_unlimited();
    let cause = match &limit.per {
        Per::ApiKey(_) if limit.plans.is_empty() && !limit.has_quota_of => {
            "it needs a plan, to tell real API keys from made-up ones"
        }
        Per::ApiKey(_) if limit.plans.iter().any(|plan| plan.lists_a_scheme) => {
            "a plan lists a key that starts with \"Bearer \", which is not part of a key"
        }
        Per::Global | Per::Address if !limit.plans.is_empty() => {
            "only a limit per key can have plans"
        }
        Per::Global if limit.has_quota_of => {
            "a global limit has one bucket, so it cannot have quota_of"
        }
        _ if limit.patterns.as_ref().is_some_and(Vec::is_empty) => {
            "match: an empty list matches nothing; leave it out to match every request"
        }
        _ if is_outside(limit.block, MAX_BLOCK) => {
            "block: it must be above zero and at most 366 days"
        }
        _ if is_outside(limit.max_delay, MAX_DELAY) => {
            "max_delay: it must be above zero and at most an hour"
        }
        _ if limit.max_delay.is_some() && !limit.has_quota_of && limit.quotas().all(is_total) => {
            "max_delay: it would do nothing, since a total never refills"
        }
        _ if limit.max_concurrent == Some(0) => "max_concurrent: zero would refuse every request",
        _ => return Ok(()),
    };
    Err(ConfigError::new(cause))
}

fn index_plans(limit: &LimitSettings) -> Result<PlanIndex, ConfigError> {
    let (mut index, empty) = (PlanIndex::default(), digest(b""));
    for (number, plan) in (1..).zip(&limit.plans) {
        let name = &plan.name;
        if index.by_name.insert(name.clone(), number).is_some() {
            return Err(ConfigError::new(format!("two plans are named {name:?}")));
        }
        for (place, key) in (1..).zip(&plan.keys) {
            if *key == empty || index.by_key.insert(*key, number).is_some_and(|old| old != number) {
                return Err(ConfigError::new(format!(
                    "key {place} of plan {name:?} is empty, or is in another plan too"
                )));
            }
        }
    }
    Ok(index)
}

/// An error shows only the first word, since a whole header line may hold a key.
fn header_name(text: &str) -> Result<HeaderName, ConfigError> {
    text.trim().parse().map_err(|error| {
        let start = text.trim().split_inclusive([':', '=', ' ']).next().unwrap_or_default();
        let cause = format!("the text that starts {start:?} is not a header's name alone");
        ConfigError::caused_by(cause, error)
    })
}
