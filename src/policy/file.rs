//! A config from TOML or JSON. Users keep these files: a field may be added, never changed.

use super::config::Config;
use super::error::ConfigError;
use super::file_size::{MAX_BYTES, check_json, check_length, check_toml};
use super::limit::{FairBy, Functions, Limit, NamedPlan, Per, plain_word};
use crate::quota::Quota;
#[cfg(feature = "redis")]
use crate::redis::RedisStore;
use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, MapAccess, Visitor, value};
use std::fmt;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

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
    exempt_addresses: Vec<String>,
    ipv6_prefix: Option<u8>,
    refund: Vec<String>,
    redis: Option<String>,
    redis_env: Option<String>,
    redis_cluster: Option<Vec<String>>,
    redis_prefix: Option<String>,
    redis_timeout_ms: Option<u64>,
    redis_outage: Option<String>,
    redis_replicas: Option<u32>,
    redis_ca_file: Option<String>,
    redis_cert_file: Option<String>,
    redis_key_file: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with name, per and quota")]
struct FileLimit {
    name: String,
    per: String,
    quota: Quota,
    header: Option<FileHeaders>,
    key: Option<String>,
    quota_of: Option<String>,
    cost_of: Option<String>,
    #[serde(default)]
    plans: FilePlans,
    #[serde(default)]
    leased: bool,
    #[serde(rename = "match")]
    patterns: Option<Vec<String>>,
    #[serde(default)]
    except: Vec<String>,
    refund: Option<Vec<String>>,
    block: Option<String>,
    max_delay: Option<String>,
    max_concurrent: Option<u64>,
    max_concurrent_shared: Option<u64>,
    fair: Option<String>,
    #[serde(default)]
    low_priority: Vec<String>,
    #[serde(default)]
    high_priority: Vec<String>,
    target_latency: Option<String>,
    #[serde(default)]
    settle: bool,
}

/// A table of plans. It keeps a name that JSON has twice, so that the check can refuse it.
#[derive(Default)]
struct FilePlans(Vec<NamedPlan>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with quota and keys")]
struct FilePlan {
    quota: Quota,
    keys: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "header: expected a header's name, or a list of them")]
enum FileHeaders {
    One(String),
    Several(Vec<String>),
}

impl<'de> Deserialize<'de> for FilePlans {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for FilePlans {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of plans")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut table: A) -> Result<Self, A::Error> {
        while let Some((name, FilePlan { quota, keys })) = table.next_entry()? {
            self.0.push(NamedPlan::new(name, quota, keys.iter().map(String::as_str)));
        }
        Ok(self)
    }
}

impl Config {
    /// Reads a file: JSON if its name ends in `.json`, and otherwise TOML.
    ///
    /// # Errors
    /// If it cannot be read, is over 100 MB, or has an unknown field or a bad value.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let is_json = path.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("json"));
        read(path)
            .and_then(|text| if is_json { Self::from_json(&text) } else { Self::from_toml(&text) })
            .map_err(|error| error.at(path.display()))
    }

    /// Reads TOML. The manual lists [the fields](crate::manual::config).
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
        check_toml(text)?;
        // The parser's own message quotes the line, which may hold a password or an API key.
        let file = toml::from_str::<File>(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
            let cause = without_secrets(error.message());
            let field = field_before(text, offset).filter(|_| {
                cause.starts_with("invalid type") || cause.starts_with("invalid value")
            });
            let field = field.map(|name| format!("{name}: ")).unwrap_or_default();
            ConfigError::new(format!("line {line}: {field}{cause}"))
        })?;
        file.into_config()
    }

    /// Reads JSON with the same fields as the TOML.
    ///
    /// # Errors
    /// If it has an unknown field or a bad value.
    pub fn from_json(text: &str) -> Result<Self, ConfigError> {
        let text = text.trim_start_matches('\u{feff}');
        check_json(text)?;
        serde_json::from_str::<File>(text)
            .map_err(|error| ConfigError::new(without_secrets(&error.to_string())))?
            .into_config()
    }
}

/// It stops just past the limit, so that a file with no end is refused too.
fn read(path: &Path) -> Result<String, ConfigError> {
    let (mut bytes, error) =
        (Vec::new(), |error: std::io::Error| ConfigError::caused_by(error.to_string(), error));
    let file = std::fs::File::open(path).map_err(error)?;
    check_length(file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(error)?)?;
    String::from_utf8(bytes).map_err(|_| ConfigError::new("it is not UTF-8 text; save it as that"))
}

/// The name that starts the line of this byte, if a value follows it.
fn field_before(text: &str, offset: usize) -> Option<&str> {
    let name = text.get(..offset)?.rsplit('\n').next()?.split_once('=')?.0.trim();
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte)).then_some(name)
}

/// Serde quotes a value of the wrong type, which may be a URL or an API key.
fn without_secrets(message: &str) -> String {
    let parts =
        message.strip_prefix("invalid type: ").and_then(|rest| rest.rsplit_once(", expected"));
    let Some((found, expected)) = parts else { return message.into() };
    let kind = found.split(['`', '"']).next().unwrap_or_default().trim();
    format!("invalid type: {kind}, expected{expected}")
}

impl File {
    fn into_config(self) -> Result<Config, ConfigError> {
        self.check_redis()?;
        let defaults = Config::default();
        Ok(Config {
            #[cfg(feature = "redis")]
            file_store: self.store()?,
            limits: self.limit.into_iter().map(FileLimit::into_limit).collect::<Result<_, _>>()?,
            max_concurrent: self.max_concurrent,
            max_keys: self.max_keys.unwrap_or(defaults.max_keys),
            headers: self.headers.map_or(Ok(defaults.headers), |text| word("headers", &text))?,
            exempt_paths: self.exempt_paths,
            exempt_addresses: self.exempt_addresses,
            ipv6_prefix: self.ipv6_prefix,
            refund: status_list(&self.refund)?,
            shadow: self.shadow,
            trusted_proxies: self.trusted_proxies,
            forwarded_header: self.forwarded_header,
            is_from_file: true,
            ..defaults
        })
    }

    #[cfg(feature = "redis")]
    fn store(&self) -> Result<Option<RedisStore>, ConfigError> {
        let opened = match (&self.redis, &self.redis_env, &self.redis_cluster) {
            (None, None, None) => return Ok(None),
            (Some(url), None, None) => RedisStore::open(url),
            (None, Some(name), None) => RedisStore::open(&variable(name.trim())?),
            (None, None, Some(urls)) => RedisStore::cluster(urls),
            _ => {
                return Err(ConfigError::new("set only one of redis, redis_env and redis_cluster"));
            }
        };
        let mut store =
            opened.map_err(|error| ConfigError::caused_by(format!("redis: {error}"), error))?;
        if let Some(prefix) = &self.redis_prefix {
            store = store.prefix(prefix);
        }
        if let Some(timeout) = self.redis_timeout_ms {
            store = store.timeout(Duration::from_millis(timeout));
        }
        if let Some(outage) = &self.redis_outage {
            store = store.on_outage(word("redis_outage", outage)?);
        }
        if let Some(replicas) = self.redis_replicas {
            store = store.replicas(replicas);
        }
        self.add_certificates(store).map(Some)
    }

    #[cfg(feature = "redis-tls")]
    fn add_certificates(&self, mut store: RedisStore) -> Result<RedisStore, ConfigError> {
        let pem = |field, path: &str| {
            let path = path.trim();
            let text = read(path.as_ref()).map(|it| it.trim_start_matches('\u{feff}').to_owned());
            // Someone may have put a key here, in place of its file's name.
            let place = if path.contains("-----") { "expected the name of a file" } else { path };
            text.map_err(|error| error.at(place).at(field))
        };
        let invalid =
            |error: crate::redis::RedisError| ConfigError::caused_by(error.to_string(), error);
        if let Some(path) = &self.redis_ca_file {
            let added = store.ca_certificates(pem("redis_ca_file", path)?);
            store = added.map_err(|error| invalid(error).at("redis_ca_file"))?;
        }
        match (&self.redis_cert_file, &self.redis_key_file) {
            (None, None) => Ok(store),
            (Some(chain), Some(key)) => store
                .client_certificate(pem("redis_cert_file", chain)?, pem("redis_key_file", key)?)
                .map_err(|error| invalid(error).at("redis_cert_file and redis_key_file")),
            _ => {
                Err(ConfigError::new("set both of redis_cert_file and redis_key_file, or neither"))
            }
        }
    }

    #[cfg(all(feature = "redis", not(feature = "redis-tls")))]
    fn add_certificates(&self, store: RedisStore) -> Result<RedisStore, ConfigError> {
        match (&self.redis_ca_file, &self.redis_cert_file, &self.redis_key_file) {
            (None, None, None) => Ok(store),
            _ => Err(ConfigError::new("certificates need a build with the `redis-tls` feature")),
        }
    }

    /// Finds a setting for Redis that would do nothing.
    fn check_redis(&self) -> Result<(), ConfigError> {
        let has_url =
            self.redis.is_some() || self.redis_env.is_some() || self.redis_cluster.is_some();
        let needed = match (has_url, cfg!(feature = "redis")) {
            (true, true) => return Ok(()),
            (true, false) => {
                let cause = "the redis settings need a build with the `redis` feature";
                return Err(ConfigError::new(cause));
            }
            (false, true) => "redis, redis_env or redis_cluster",
            (false, false) => "a Redis URL and a build with the `redis` feature",
        };
        let settings = [
            ("redis_prefix", self.redis_prefix.is_some()),
            ("redis_timeout_ms", self.redis_timeout_ms.is_some()),
            ("redis_outage", self.redis_outage.is_some()),
            ("redis_replicas", self.redis_replicas.is_some()),
            ("redis_ca_file", self.redis_ca_file.is_some()),
            ("redis_cert_file", self.redis_cert_file.is_some()),
            ("redis_key_file", self.redis_key_file.is_some()),
        ];
        match settings.into_iter().find(|(_, is_set)| *is_set) {
            Some((name, _)) => {
                Err(ConfigError::new(format!("it would do nothing without {needed}")).at(name))
            }
            None => Ok(()),
        }
    }
}

impl FileLimit {
    fn into_limit(self) -> Result<Limit, ConfigError> {
        let name = self.name.trim().to_owned();
        self.into_limit_named(name.clone()).map_err(|error| error.in_limit(&name))
    }

    fn into_limit_named(self, name: String) -> Result<Limit, ConfigError> {
        let per = word("per", &self.per)?;
        match (per, &self.key) {
            (Per::Key, None) => {
                let cause = "per = \"key\" needs key, the name of a key function";
                return Err(ConfigError::new(cause));
            }
            (Per::Key, _) | (_, None) => {}
            _ => return Err(ConfigError::new("key needs per = \"key\"")),
        }
        let key_headers = match self.header {
            Some(FileHeaders::One(name)) => vec![name],
            Some(FileHeaders::Several(names)) => names,
            None => (per == Per::ApiKey).then(|| "x-api-key".into()).into_iter().collect(),
        };
        let [key, quota, cost] =
            [self.key, self.quota_of, self.cost_of].map(|name| name.as_deref().map(plain_word));
        let fair = self.fair.as_deref().map(plain_word);
        let is_by_address = fair.as_deref() == Some("address");
        Ok(Limit {
            fair: fair.as_ref().map(|_| if is_by_address { FairBy::Address } else { FairBy::Key }),
            functions: Functions { key, quota, cost, fair: fair.filter(|_| !is_by_address) },
            low_priority: self.low_priority,
            high_priority: self.high_priority,
            target_latency: self
                .target_latency
                .map(|it| duration("target_latency", &it))
                .transpose()?,
            plans: self.plans.0,
            leased: self.leased,
            key_headers,
            patterns: self.patterns,
            exceptions: self.except,
            refund: self.refund.as_deref().map(status_list).transpose()?,
            block: self.block.map(|text| duration("block", &text)).transpose()?,
            max_delay: self.max_delay.map(|text| duration("max_delay", &text)).transpose()?,
            max_concurrent: self.max_concurrent,
            max_concurrent_shared: self.max_concurrent_shared,
            is_settled: self.settle,
            ..Limit::new(name, self.quota, per)
        })
    }
}

/// The value of an environment variable. A name that could be a URL is not repeated in the error.
#[cfg(feature = "redis")]
fn variable(name: &str) -> Result<String, ConfigError> {
    let is_name =
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let cause = match is_name.then(|| std::env::var(name)) {
        Some(Ok(value)) if !value.trim().is_empty() => return Ok(value),
        Some(_) => format!("the environment variable {name} holds no URL"),
        None => "expected the name of an environment variable, such as \"REDIS_URL\"".into(),
    };
    Err(ConfigError::new(cause).at("redis_env"))
}

fn duration(field: &str, text: &str) -> Result<Duration, ConfigError> {
    let mut units = text.split(|letter: char| !letter.is_alphabetic());
    let cause = match crate::quota::parse_duration(&text.trim().to_lowercase()) {
        _ if units.any(|unit| unit == "M") => {
            "M could be a minute or a month; write min or days".into()
        }
        Ok(duration) => return Ok(duration),
        Err(error) => format!("{error}; expected a time such as \"2s\" or \"1h\""),
    };
    Err(ConfigError::new(format!("{field}: found {text:?}: {cause}")))
}

/// A variant of an enum, in any letter case and with `-`, `_` or a space between its parts.
fn word<T: DeserializeOwned>(field: &str, text: &str) -> Result<T, ConfigError> {
    T::deserialize(plain_word(text).into_deserializer())
        .map_err(|error: value::Error| ConfigError::new(error.to_string()).at(field))
}

fn status_list(texts: &[String]) -> Result<Vec<RangeInclusive<u16>>, ConfigError> {
    texts.iter().map(|text| statuses(text)).collect()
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
