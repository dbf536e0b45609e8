//! The one place where a description is checked. It also builds the lookups that a request needs.

use super::address::canonical;
use super::description::Description;
use super::error::ConfigError;
use super::limit::{Limit, Per};
use crate::limiter::named::{Digest, check_name, digest};
use http::HeaderName;
use http::header::FORWARDED;
use ipnet::IpNet;
use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

/// The proxies that are believed about a client's address, and the header in which they give it.
pub(crate) struct Proxies {
    pub(crate) networks: Vec<IpNet>,
    pub(crate) header: HeaderName,
}

/// Finds the number of a limit's plan. Plan zero is the limit's own quota, and is in neither map.
#[derive(Default)]
pub(super) struct PlanIndex {
    pub(super) by_key: HashMap<Digest, usize, ahash::RandomState>,
    pub(super) by_name: HashMap<String, usize, ahash::RandomState>,
}

/// Gives the description's proxies, and an index for each of its limits.
pub(super) fn check(description: &Description) -> Result<(Proxies, Vec<PlanIndex>), ConfigError> {
    if description.limits.is_empty() && description.max_concurrent.is_none() {
        return Err(ConfigError::new("there is no limit; add one, or set shadow to stop refusing"));
    }
    if description.max_keys == 0 {
        return Err(ConfigError::new("zero would refuse every client").at("max_keys"));
    }
    let header = forwarded_header(&description.forwarded_header)
        .map_err(|error| error.at("forwarded_header"))?;
    let networks = description.trusted_proxies.iter().map(|text| network(text));
    let proxies = Proxies { networks: networks.collect::<Result<_, _>>()?, header };

    let (mut names, mut indices) = (HashSet::new(), Vec::new());
    for limit in &description.limits {
        if !names.insert(&limit.name) {
            return Err(ConfigError::new(format!("two limits are named {:?}", limit.name)));
        }
        indices.push(check_limit(limit).map_err(|error| error.in_limit(&limit.name))?);
    }
    Ok((proxies, indices))
}

fn check_limit(limit: &Limit) -> Result<PlanIndex, ConfigError> {
    check_name(&limit.name).map_err(ConfigError::new)?;
    match &limit.per {
        Per::ApiKey(_) if limit.plans.is_empty() => {
            return Err(ConfigError::new(
                "it needs a plan, to tell real API keys from made-up ones",
            ));
        }
        Per::ApiKey(header) => drop(header_name(header)?),
        Per::Global | Per::Address if !limit.plans.is_empty() => {
            return Err(ConfigError::new("only a limit per key can have plans"));
        }
        _ => {}
    }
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

fn header_name(name: &str) -> Result<HeaderName, ConfigError> {
    name.parse().map_err(|error| {
        ConfigError::caused_by(
            format!("{name:?} is not a header name, such as \"x-api-key\""),
            error,
        )
    })
}

fn forwarded_header(name: &str) -> Result<HeaderName, ConfigError> {
    match header_name(name)? {
        name if name == FORWARDED => {
            Err(ConfigError::new("it must list plain addresses, which \"Forwarded\" does not"))
        }
        name => Ok(name),
    }
}

fn network(text: &str) -> Result<IpNet, ConfigError> {
    let single = text.trim().parse::<IpAddr>().map(|single| canonical(single).into());
    single.or_else(|_| text.trim().parse()).map_err(|error| {
        let message = format!("{text:?} is not an address or a network, such as \"10.0.0.0/8\"");
        ConfigError::caused_by(message, error).at("trusted_proxies")
    })
}
