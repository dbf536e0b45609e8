//! A description from TOML or JSON. Users keep these files: a field may be added, never changed.

use super::description::Description;
use super::error::ConfigError;
use super::limit::{Limit, Per, Plan};
use super::store::Backend;
use crate::quota::Quota;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IntoDeserializer, value};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    limit: Vec<FileLimit>,
    max_concurrent: Option<u64>,
    max_keys: Option<usize>,
    trusted_proxies: Vec<String>,
    forwarded_header: Option<String>,
    headers: Option<String>,
    shadow: bool,
    exempt_paths: Vec<String>,
    refund: Vec<String>,
    redis: Option<String>,
    redis_cluster: Option<Vec<String>>,
    redis_prefix: Option<String>,
    redis_timeout_ms: Option<u64>,
    redis_outage: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FileLimit {
    name: String,
    per: String,
    quota: Quota,
    header: Option<String>,
    #[serde(default)]
    plans: BTreeMap<String, FilePlan>,
    #[serde(default)]
    leased: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FilePlan {
    quota: Quota,
    keys: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum FilePer {
    Address,
    ApiKey,
    Global,
}

impl Description {
    pub(crate) fn from_file(path: &Path) -> Result<Self, ConfigError> {
        let is_json = path.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("json"));
        std::fs::read_to_string(path)
            .map_err(|error| ConfigError::caused_by(error.to_string(), error))
            .and_then(|text| if is_json { Self::from_json(&text) } else { Self::from_toml(&text) })
            .map_err(|error| error.at(path.display()))
    }

    pub(crate) fn from_toml(text: &str) -> Result<Self, ConfigError> {
        // The parser's own message quotes the line, which may hold a password or an API key.
        let file = toml::from_str::<File>(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
            ConfigError::new(format!("line {line}: {}", without_secrets(error.message())))
        })?;
        file.into_description()
    }

    pub(crate) fn from_json(text: &str) -> Result<Self, ConfigError> {
        serde_json::from_str::<File>(text.trim_start_matches('\u{feff}'))
            .map_err(|error| ConfigError::new(without_secrets(&error.to_string())))?
            .into_description()
    }
}

/// Serde quotes a string that stands where a list should, such as a lone URL or API key.
fn without_secrets(message: &str) -> String {
    match message
        .strip_prefix("invalid type: string")
        .and_then(|rest| rest.rsplit_once(", expected"))
    {
        Some((_, expected)) => format!("invalid type: string, expected{expected}"),
        None => message.into(),
    }
}

impl File {
    fn into_description(self) -> Result<Description, ConfigError> {
        let defaults = Description::default();
        Ok(Description {
            backend: self.backend()?,
            limits: self.limit.into_iter().map(FileLimit::into_limit).collect::<Result<_, _>>()?,
            max_concurrent: self.max_concurrent,
            max_keys: self.max_keys.unwrap_or(defaults.max_keys),
            headers: self.headers.map_or(Ok(defaults.headers), |text| word("headers", &text))?,
            exempt_paths: self.exempt_paths.into_iter().map(path).collect::<Result<_, _>>()?,
            refund: self.refund.iter().map(|text| statuses(text)).collect::<Result<_, _>>()?,
            shadow: self.shadow,
            trusted_proxies: self.trusted_proxies,
            forwarded_header: self.forwarded_header.unwrap_or(defaults.forwarded_header),
            clock: None,
        })
    }

    #[cfg(feature = "redis")]
    fn backend(&self) -> Result<Option<Arc<dyn Backend>>, ConfigError> {
        use crate::redis::RedisStore;
        let opened = match (&self.redis, &self.redis_cluster) {
            (None, None) => return Ok(None),
            (Some(url), None) => RedisStore::open(url),
            (None, Some(urls)) => RedisStore::cluster(urls),
            _ => return Err(ConfigError::new("set redis or redis_cluster, not both")),
        };
        let mut store =
            opened.map_err(|error| ConfigError::caused_by(format!("redis: {error}"), error))?;
        if let Some(prefix) = &self.redis_prefix {
            store = store.prefix(prefix);
        }
        if let Some(timeout) = self.redis_timeout_ms {
            store = store.timeout(std::time::Duration::from_millis(timeout));
        }
        if let Some(outage) = &self.redis_outage {
            store = store.on_outage(word("redis_outage", outage)?);
        }
        Ok(Some(Arc::new(store)))
    }

    #[cfg(not(feature = "redis"))]
    fn backend(&self) -> Result<Option<Arc<dyn Backend>>, ConfigError> {
        let tuned = self.redis_prefix.is_some()
            || self.redis_timeout_ms.is_some()
            || self.redis_outage.is_some();
        if self.redis.is_some() || self.redis_cluster.is_some() || tuned {
            return Err(ConfigError::new(
                "the redis settings need a build with the `redis` feature",
            ));
        }
        Ok(None)
    }
}

impl FileLimit {
    fn into_limit(self) -> Result<Limit, ConfigError> {
        let Self { name, per, quota, header, plans, leased } = self;
        let per = match (word("per", &per).map_err(|error| error.in_limit(&name))?, header) {
            (FilePer::ApiKey, header) => Per::ApiKey(header.unwrap_or("x-api-key".into())),
            (_, Some(_)) => {
                return Err(ConfigError::new("header needs per = \"api-key\"").in_limit(&name));
            }
            (FilePer::Address, None) => Per::Address,
            (FilePer::Global, None) => Per::Global,
        };
        let plans = plans
            .into_iter()
            .map(|(name, plan)| Plan::new(name, plan.quota, plan.keys.iter().map(String::as_str)));
        Ok(Limit { name: name.trim().into(), per, quota, plans: plans.collect(), leased })
    }
}

/// A variant of an enum, in any letter case and with `-`, `_` or a space between its parts.
fn word<T: DeserializeOwned>(field: &str, text: &str) -> Result<T, ConfigError> {
    T::deserialize(text.trim().to_lowercase().replace(['_', ' '], "-").into_deserializer())
        .map_err(|error: value::Error| ConfigError::new(error.to_string()).at(field))
}

fn path(text: String) -> Result<String, ConfigError> {
    if text.starts_with('/') {
        return Ok(text);
    }
    Err(ConfigError::new(format!("exempt_paths: {text:?} must start with \"/\"")))
}

fn statuses(text: &str) -> Result<RangeInclusive<u16>, ConfigError> {
    let word = text.trim().to_lowercase();
    match (word.parse::<u16>(), word.strip_suffix("xx").map(str::parse::<u16>)) {
        (Ok(status @ 100..=599), _) => Ok(status..=status),
        (_, Some(Ok(class @ 1..=5))) => Ok(class * 100..=class * 100 + 99),
        _ => Err(ConfigError::new(format!(
            "refund: found {text:?}; expected a status such as \"404\" or a class such as \"5xx\""
        ))),
    }
}
