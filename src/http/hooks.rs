//! The closures that a program adds to its limits. A policy is plain data, so they are kept here,
//! and their answers reach it as attributes of the request.

use super::request::Request;
use crate::policy::{self, Address, Attributes, ConfigError, Functions, Refusal};
use crate::quota::Quota;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

type Hook<T> = Arc<dyn Fn(&Request<'_>) -> T + Send + Sync>;
/// Functions that a file can name.
type Named<T> = BTreeMap<String, Hook<T>>;
type PlanOf = Arc<dyn Fn(&Request<'_>, &str) -> Option<Cow<'static, str>> + Send + Sync>;
type BodyOf = Arc<dyn Fn(&Refusal) -> String + Send + Sync>;
type OnRefusal = Arc<dyn Fn(&Request<'_>, &Refusal) + Send + Sync>;
type RefundWhen = Arc<dyn Fn(u16) -> bool + Send + Sync>;

#[derive(Clone, Default)]
pub(super) struct Hooks {
    /// By the name of the limit. One that a reload removes keeps its closures, in case it comes back.
    pub(super) limits: BTreeMap<String, LimitHooks>,
    pub(super) key_functions: Named<Option<String>>,
    pub(super) quota_functions: Named<Option<Quota>>,
    pub(super) cost_functions: Named<u64>,
    pub(super) exempt: Vec<Hook<bool>>,
    /// It replaces the description's list of statuses.
    pub(super) refund: Option<RefundWhen>,
    /// The content type, and the text.
    pub(super) refusal_body: Option<(&'static str, BodyOf)>,
    pub(super) on_refusal: Option<OnRefusal>,
}

#[derive(Clone, Default)]
pub(super) struct LimitHooks {
    pub(super) key: Option<Hook<Option<String>>>,
    pub(super) plan_of: Option<PlanOf>,
    pub(super) quota_of: Option<Hook<Option<Quota>>>,
    pub(super) cost: Option<Hook<u64>>,
    pub(super) refund: Option<RefundWhen>,
}

impl Hooks {
    /// Keeps each closure of `old` that these do not replace.
    pub(super) fn inherit(&mut self, old: &Self) {
        let old = old.clone();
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
        self.on_refusal = self.on_refusal.take().or(old.on_refusal);
    }

    /// The closures of one limit. It notes in the limit's description which of them there are.
    pub(super) fn of_limit(
        &self,
        limit: &mut policy::LimitSettings,
    ) -> Result<LimitHooks, ConfigError> {
        let Functions { key, quota, cost } = &limit.functions;
        let named = LimitHooks {
            key: find(&self.key_functions, "key", key)?,
            quota_of: find(&self.quota_functions, "quota_of", quota)?,
            cost: find(&self.cost_functions, "cost_of", cost)?,
            ..LimitHooks::default()
        };
        let hooks = named.or(self.limits.get(&limit.name).cloned().unwrap_or_default());
        (limit.has_plan_of, limit.has_quota_of) =
            (hooks.plan_of.is_some(), hooks.quota_of.is_some());
        Ok(hooks)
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

impl LimitHooks {
    fn or(self, old: Self) -> Self {
        Self {
            key: self.key.or(old.key),
            plan_of: self.plan_of.or(old.plan_of),
            quota_of: self.quota_of.or(old.quota_of),
            cost: self.cost.or(old.cost),
            refund: self.refund.or(old.refund),
        }
    }
}

/// A request, and the closures that are asked about it.
pub(super) struct Asked<'a> {
    pub(super) request: &'a Request<'a>,
    pub(super) exempt: &'a [Hook<bool>],
    /// In the order of the description's limits.
    pub(super) limits: &'a [LimitHooks],
}

impl Attributes for Asked<'_> {
    fn method(&self) -> &str {
        self.request.method()
    }

    fn path(&self) -> &str {
        self.request.path()
    }

    fn rewritten_path(&self) -> Option<String> {
        self.request.head.rewritten_path()
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.request.header(name)
    }

    #[inline(always)]
    fn address(&self) -> Option<Address> {
        self.request.client()
    }

    #[inline]
    fn is_exempt(&self) -> bool {
        self.exempt.iter().any(|exempt| exempt(self.request))
    }

    #[inline]
    fn cost(&self, limit: usize) -> u64 {
        self.limits[limit].cost.as_ref().map_or(1, |cost| cost(self.request))
    }

    fn key(&self, limit: usize) -> Option<String> {
        self.limits[limit].key.as_ref()?(self.request)
    }

    fn plan(&self, limit: usize, key: &str) -> Option<Cow<'static, str>> {
        self.limits[limit].plan_of.as_ref()?(self.request, key)
    }

    #[inline]
    fn quota(&self, limit: usize) -> Option<Quota> {
        self.limits[limit].quota_of.as_ref()?(self.request)
    }
}
