//! A [`Config`] from TOML or JSON. Users keep these files: a field may be added, never changed.

use super::{Config, ConfigError, Headers, Limit};
use crate::Quota;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;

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

impl Config {
    /// Reads a file: JSON if its name ends in `.json`, and otherwise TOML.
    ///
    /// # Errors
    /// If it cannot be read, or has an unknown field or a bad value.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let is_json =
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        std::fs::read_to_string(path)
            .map_err(|error| ConfigError(error.to_string()))
            .and_then(|text| if is_json { Self::from_json(&text) } else { Self::from_toml(&text) })
            .map_err(|error| ConfigError(format!("{}: {error}", path.display())))
    }

    /// Reads TOML. `docs/servers.md` lists the fields.
    ///
    /// ```
    /// let config = atomic_limiter::http::Config::from_toml(r#"
    ///     [[limit]]
    ///     name = "address"
    ///     per = "address"
    ///     quota = "10/s burst 20"
    /// "#)?;
    /// # Ok::<(), atomic_limiter::http::ConfigError>(())
    /// ```
    ///
    /// # Errors
    /// If it has an unknown field or a bad value.
    pub fn from_toml(text: &str) -> Result<Self, ConfigError> {
        // The parser's own message quotes the line, which may hold a password or an API key.
        let describe = |error: toml::de::Error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
            ConfigError(format!("line {line}: {}", without_secrets(error.message())))
        };
        toml::from_str::<File>(text).map_err(describe)?.into_config().map_err(ConfigError)
    }

    /// Reads JSON with the same fields as the TOML.
    ///
    /// # Errors
    /// If it has an unknown field or a bad value.
    pub fn from_json(text: &str) -> Result<Self, ConfigError> {
        let describe = |error: serde_json::Error| ConfigError(without_secrets(&error.to_string()));
        serde_json::from_str::<File>(text.trim_start_matches('\u{feff}'))
            .map_err(describe)?
            .into_config()
            .map_err(ConfigError)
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
    fn into_config(self) -> Result<Config, String> {
        let mut config =
            self.store(Config::new())?.trust_proxies(self.trusted_proxies).shadow(self.shadow);
        config.limits =
            self.limit.into_iter().map(FileLimit::into_limit).collect::<Result<_, String>>()?;
        config.max_concurrent = self.max_concurrent;
        config.max_keys = self.max_keys.unwrap_or(config.max_keys);
        config.forwarded_header = self.forwarded_header.unwrap_or(config.forwarded_header);
        if let Some(headers) = self.headers {
            config.headers = choose(
                "headers",
                &headers,
                [
                    ("ietf", Headers::Ietf),
                    ("x-ratelimit", Headers::XRateLimit),
                    ("none", Headers::None),
                ],
            )?;
        }
        if let Some(path) = self.exempt_paths.iter().find(|path| !path.starts_with('/')) {
            return Err(format!("exempt_paths: {path:?} must start with \"/\""));
        }
        if !self.exempt_paths.is_empty() {
            config = config
                .exempt(move |request| self.exempt_paths.iter().any(|path| path == request.path()));
        }
        let refund: Vec<RangeInclusive<u16>> =
            self.refund.iter().map(|text| statuses(text)).collect::<Result<_, String>>()?;
        if !refund.is_empty() {
            config = config
                .refund_when(move |status| refund.iter().any(|range| range.contains(&status)));
        }
        Ok(config)
    }

    #[cfg(feature = "redis")]
    fn store(&self, config: Config) -> Result<Config, String> {
        use crate::{Outage, RedisStore};
        let opened = match (&self.redis, &self.redis_cluster) {
            (None, None) => return Ok(config),
            (Some(url), None) => RedisStore::open(url),
            (None, Some(urls)) => RedisStore::cluster(urls),
            (Some(_), Some(_)) => return Err("set redis or redis_cluster, not both".into()),
        };
        let mut store = opened.map_err(|error| format!("redis: {error}"))?;
        if let Some(prefix) = &self.redis_prefix {
            store = store.prefix(prefix);
        }
        if let Some(timeout) = self.redis_timeout_ms {
            store = store.timeout(std::time::Duration::from_millis(timeout));
        }
        if let Some(outage) = &self.redis_outage {
            store = store.on_outage(choose(
                "redis_outage",
                outage,
                [("local", Outage::Local), ("allow", Outage::Allow), ("refuse", Outage::Refuse)],
            )?);
        }
        Ok(config.redis(store))
    }

    #[cfg(not(feature = "redis"))]
    fn store(&self, config: Config) -> Result<Config, String> {
        let tuned = self.redis_prefix.is_some()
            || self.redis_timeout_ms.is_some()
            || self.redis_outage.is_some();
        if self.redis.is_some() || self.redis_cluster.is_some() || tuned {
            return Err("the redis settings need a build with the `redis` feature".into());
        }
        Ok(config)
    }
}

impl FileLimit {
    fn into_limit(self) -> Result<Limit, String> {
        let Self { name, per, quota, header, plans, leased } = self;
        let (name, place) = (name.trim(), format!("limit {name:?}"));
        let per = choose(
            &format!("{place}: per"),
            &per,
            ["address", "api-key", "global"].map(|per| (per, per)),
        )?;
        let limit = match (per, header) {
            ("api-key", header) => {
                Limit::per_api_key(name, header.unwrap_or("x-api-key".into()), quota)
            }
            (_, Some(_)) => return Err(format!("{place}: header needs per = \"api-key\"")),
            ("address", None) => Limit::per_address(name, quota),
            (_, None) => Limit::global(name, quota),
        };
        let add_plan = |limit: Limit, (name, plan): (String, FilePlan)| {
            limit.plan(name, plan.quota, plan.keys.iter().map(String::as_str))
        };
        Ok(plans.into_iter().fold(Limit { leased, ..limit }, add_plan))
    }
}

/// One of a few words, in any letter case and with `-`, `_` or a space between its parts.
fn choose<T>(field: &str, text: &str, choices: [(&str, T); 3]) -> Result<T, String> {
    let word = text.trim().to_lowercase().replace(['_', ' '], "-");
    let [a, b, c] = choices.each_ref().map(|(name, _)| *name);
    let found = choices.into_iter().find(|(name, _)| *name == word);
    found
        .map(|(_, value)| value)
        .ok_or_else(|| format!("{field}: found {text:?}; expected {a:?}, {b:?} or {c:?}"))
}

fn statuses(text: &str) -> Result<RangeInclusive<u16>, String> {
    let word = text.trim().to_lowercase();
    match (word.parse::<u16>(), word.strip_suffix("xx").map(str::parse::<u16>)) {
        (Ok(status @ 100..=599), _) => Ok(status..=status),
        (_, Some(Ok(class @ 1..=5))) => Ok(class * 100..=class * 100 + 99),
        _ => Err(format!(
            "refund: found {text:?}; expected a status such as \"404\" or a class such as \"5xx\""
        )),
    }
}
