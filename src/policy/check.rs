//! The one place where a config's settings are checked against each other. Its patterns, networks and keys are
//! checked as they are read.

use super::config::Config;
use super::error::ConfigError;
use super::limit::{Limit, Per, without_bearer};
use crate::limiter::fair::{check_quota, check_target};
use crate::limiter::named::check_name;
use crate::quota::{Quota, QuotaError};
use http::HeaderName;
use std::collections::HashSet;
use std::time::Duration;

pub(super) const MAX_LIMITS: usize = 5_000;
const MAX_PATTERNS: usize = 10_000;
const MAX_PLANS: usize = 200_000;
const MAX_LISTED_KEYS: usize = 2_000_000;
const MAX_NETWORKS: usize = 1_000_000;
const MAX_KEY_HEADERS: usize = 16;
const MAX_BLOCK: Duration = Duration::from_secs(366 * 86_400);
const MAX_DELAY: Duration = Duration::from_secs(3_600);

pub(super) fn check(config: &Config) -> Result<(), ConfigError> {
    if config.limits.is_empty() && config.max_concurrent.is_none() {
        return Err(ConfigError::new("there is no limit; add one, or set shadow to stop refusing"));
    }
    if config.max_keys == 0 {
        return Err(ConfigError::new("zero would refuse every client").at("max_keys"));
    }
    let content_type = config.from_code.refusal_body.as_ref().map_or("", |(it, _)| it);
    if !content_type.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return Err(ConfigError::new("refusal_body: the content type must be printable ASCII"));
    }
    check_prefix(config).map_err(|cause| ConfigError::new(cause).at("ipv6_prefix"))?;
    #[cfg(feature = "redis")]
    let has_redis = config.store().is_some();
    #[cfg(not(feature = "redis"))]
    let has_redis = false;
    let mut names = HashSet::new();
    for limit in &config.limits {
        if !names.insert(&limit.name) {
            return Err(ConfigError::new(format!("two limits are named {:?}", limit.name)));
        }
        check_settings(limit, has_redis).map_err(|error| error.in_limit(&limit.name))?;
    }
    Ok(())
}

pub(super) fn check_sizes(config: &Config) -> Result<(), ConfigError> {
    let Config { limits, exempt_paths, exempt_addresses, trusted_proxies, .. } = config;
    let plans = || limits.iter().flat_map(|limit| &limit.plans);
    let patterns = limits.iter().flat_map(|it| {
        let others = [&it.exceptions, &it.low_priority, &it.high_priority];
        it.patterns.iter().chain(others).flatten()
    });
    check_count(limits.len(), MAX_LIMITS, "limits")?;
    check_count(plans().count(), MAX_PLANS, "plans")?;
    check_count(plans().map(|plan| plan.keys.len()).sum(), MAX_LISTED_KEYS, "listed keys")?;
    check_count(patterns.count() + exempt_paths.len(), MAX_PATTERNS, "patterns")?;
    check_count(
        exempt_addresses.len() + trusted_proxies.len(),
        MAX_NETWORKS,
        "addresses and networks",
    )
}

pub(super) fn check_count(count: usize, most: usize, what: &str) -> Result<(), ConfigError> {
    let error = || ConfigError::new(format!("it has {count} {what}, and the most is {most}"));
    if count > most { Err(error()) } else { Ok(()) }
}

fn check_prefix(Config { ipv6_prefix, limits, .. }: &Config) -> Result<(), String> {
    match ipv6_prefix {
        Some(bits) if !(1..=128).contains(bits) => Err(format!("found {bits}; expected 1 to 128")),
        Some(_) if limits.iter().all(|limit| limit.per == Per::Global && limit.fair.is_none()) => {
            Err("it would do nothing, since no limit has a bucket for each address".into())
        }
        _ => Ok(()),
    }
}

fn check_settings(limit: &Limit, has_redis: bool) -> Result<(), ConfigError> {
    check_name(&limit.name).map_err(ConfigError::new)?;
    if limit.guards_backend() {
        check_guard(limit)?;
    }
    check_count(limit.key_headers.len(), MAX_KEY_HEADERS, "headers")?;
    let headers = limit.key_headers.iter().map(|text| header_name(text));
    let headers = headers.collect::<Result<HashSet<_>, _>>()?;
    let has_quota_of = limit.hooks.quota_of.is_some();
    let mut keys = limit.plans.iter().flat_map(|plan| plan.keys.iter());
    let is_outside =
        |time: Option<Duration>, most| time.is_some_and(|it| it.is_zero() || it > most);
    let is_total = |quota: Quota| quota.period().is_none() && !quota.is_unlimited();
    let cause = match &limit.per {
        Per::ApiKey if headers.is_empty() => "header: an empty list names no header",
        Per::ApiKey if headers.len() < limit.key_headers.len() => "header: it names one twice",
        Per::ApiKey if headers.len() > 1 && has_quota_of => {
            "quota_of cannot say which of several headers holds the key; use plan_of, or a key function"
        }
        Per::Global | Per::Address | Per::Key if !headers.is_empty() => {
            "header needs per = \"api-key\""
        }
        Per::ApiKey if limit.plans.is_empty() && !has_quota_of => {
            "it needs a plan, to tell real API keys from made-up ones"
        }
        Per::ApiKey if keys.any(|key| without_bearer(key).len() < key.len()) => {
            "a plan lists a key that starts with \"Bearer \", which is not part of a key"
        }
        Per::Global | Per::Address if !limit.plans.is_empty() => {
            "only a limit per key can have plans"
        }
        Per::Global if has_quota_of => "a global limit has one bucket, so it cannot have quota_of",
        _ if limit.patterns.as_ref().is_some_and(Vec::is_empty) => {
            "match: an empty list matches nothing; leave it out to match every request"
        }
        _ if is_outside(limit.block, MAX_BLOCK) => {
            "block: it must be above zero and at most 366 days"
        }
        _ if is_outside(limit.max_delay, MAX_DELAY) => {
            "max_delay: it must be above zero and at most an hour"
        }
        _ if limit.max_delay.is_some() && !has_quota_of && limit.quotas().all(is_total) => {
            "max_delay: it would do nothing, since a total never refills"
        }
        _ if limit.max_concurrent == Some(0) => "max_concurrent: zero would refuse every request",
        _ if limit.max_concurrent_shared == Some(0) => {
            "max_concurrent_shared: zero would refuse every request"
        }
        _ if limit.max_concurrent_shared.is_some() && !has_redis => {
            "max_concurrent_shared: it needs Redis; for a cap in this process, use max_concurrent"
        }
        _ => return Ok(()),
    };
    Err(ConfigError::new(cause))
}

fn check_guard(limit: &Limit) -> Result<(), ConfigError> {
    let is_set = [
        ("per", limit.per != Per::Global, "it must be \"global\""),
        ("max_delay", limit.max_delay.is_some(), "a queue would serve the heaviest clients too"),
        ("block", limit.block.is_some(), "refusing one flood would lock everyone out"),
        (
            "settle",
            limit.is_settled,
            "shares and the rate go by the cost that a request has as it arrives",
        ),
        ("leased", limit.leased, "such a limit stays in this process"),
        (
            "max_concurrent_shared",
            limit.max_concurrent_shared.is_some(),
            "such a limit stays in this process",
        ),
    ];
    if let Some((field, _, reason)) = is_set.into_iter().find(|(_, is_set, _)| *is_set) {
        let cause =
            format!("{field}: this cannot go with fair, a priority or target_latency: {reason}");
        return Err(ConfigError::new(cause));
    }
    let unfit = |field, error: QuotaError| ConfigError::new(error.to_string()).at(field);
    check_quota(limit.quota, limit.is_shared_out()).map_err(|error| unfit("quota", error))?;
    limit.target_latency.map_or(Ok(()), check_target).map_err(|it| unfit("target_latency", it))
}

/// An error shows only the first word, since a whole header line may hold a key.
pub(super) fn header_name(text: &str) -> Result<HeaderName, ConfigError> {
    text.trim().parse().map_err(|error| {
        let start = text.trim().split_inclusive([':', '=', ' ']).next().unwrap_or_default();
        let cause = format!("the text that starts {start:?} is not a header's name alone");
        ConfigError::caused_by(cause, error)
    })
}
