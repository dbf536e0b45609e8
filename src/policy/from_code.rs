//! What a config has that no file can hold. A reload from a file keeps it.

use super::error::ConfigError;
use super::limit::{Functions, Hook, Limit, LimitHooks, RefundWhen};
use super::refusal::Refusal;
use super::request::Request;
use crate::clock::Clock;
use crate::quota::Quota;
use bytes::Bytes;
use http::Response;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Functions that a file can name.
type Named<T> = BTreeMap<String, Hook<T>>;
type BodyOf = Arc<dyn Fn(&Refusal<'_>) -> String + Send + Sync>;
type OnRefusal = Arc<dyn Fn(&Request<'_>, &Refusal<'_>) + Send + Sync>;
type ShapeResponse = Arc<dyn Fn(&Request<'_>, &Refusal<'_>, &mut Response<Bytes>) + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct FromCode {
    /// By the name of the limit. One that a reload removes keeps its closures, in case it comes back.
    pub(super) limits: BTreeMap<String, LimitHooks>,
    pub(super) key_functions: Named<Option<String>>,
    pub(super) quota_functions: Named<Option<Quota>>,
    pub(super) cost_functions: Named<u64>,
    pub(super) exempt: Vec<Hook<bool>>,
    /// It replaces the config's list of statuses.
    pub(super) refund: Option<RefundWhen>,
    /// The content type, and the text.
    pub(crate) refusal_body: Option<(&'static str, BodyOf)>,
    pub(crate) refusal_response: Option<ShapeResponse>,
    pub(crate) on_refusal: Option<OnRefusal>,
    /// The clock of new buckets in this process, if not the default one.
    pub(super) clock: Option<Clock>,
    #[cfg(feature = "redis")]
    pub(super) store: Option<crate::redis::RedisStore>,
}

impl FromCode {
    /// Keeps all of `old` that this does not replace.
    pub(super) fn inherit(&mut self, old: Self) {
        for (name, old) in old.limits {
            let new = self.limits.remove(&name).unwrap_or_default();
            self.limits.insert(name, new.or(old));
        }
        add_missing(&mut self.key_functions, old.key_functions);
        add_missing(&mut self.quota_functions, old.quota_functions);
        add_missing(&mut self.cost_functions, old.cost_functions);
        if self.exempt.is_empty() {
            self.exempt = old.exempt;
        }
        self.refund = self.refund.take().or(old.refund);
        self.refusal_body = self.refusal_body.take().or(old.refusal_body);
        self.refusal_response = self.refusal_response.take().or(old.refusal_response);
        self.on_refusal = self.on_refusal.take().or(old.on_refusal);
        self.clock = self.clock.take().or(old.clock);
        #[cfg(feature = "redis")]
        {
            self.store = self.store.take().or(old.store);
        }
    }

    /// The closures of one limit. Those that it names come before any that it was given.
    pub(super) fn hooks_of(&self, limit: &Limit) -> Result<LimitHooks, ConfigError> {
        let Functions { key, quota, cost, fair } = &limit.functions;
        let named = LimitHooks {
            key: find(&self.key_functions, "key", key)?.or(find(
                &self.key_functions,
                "fair",
                fair,
            )?),
            quota_of: find(&self.quota_functions, "quota_of", quota)?,
            cost: find(&self.cost_functions, "cost_of", cost)?,
            ..LimitHooks::default()
        };
        Ok(named.or(self.limits.get(&limit.name).cloned().unwrap_or_default()))
    }

    /// Whether any closure is shown refusals.
    pub(crate) fn sees_refusals(&self) -> bool {
        self.on_refusal.is_some() || self.refusal_body.is_some() || self.refusal_response.is_some()
    }
}

fn add_missing<T>(functions: &mut Named<T>, old: Named<T>) {
    let new = std::mem::replace(functions, old);
    functions.extend(new);
}

/// The function that a `field` of a file names, if it names one.
fn find<T>(
    functions: &Named<T>,
    field: &str,
    name: &Option<String>,
) -> Result<Option<Hook<T>>, ConfigError> {
    let unknown = |name| {
        let known: Vec<_> = functions.keys().collect();
        ConfigError::new(format!(
            "{field}: the program has registered no such function as {name:?}; it has {known:?}"
        ))
    };
    name.as_ref().map(|name| functions.get(name).cloned().ok_or_else(|| unknown(name))).transpose()
}
