//! The closures that a program adds to its limits. A policy is plain data, so they are kept here,
//! and their answers reach it as attributes of the request.

use super::request::Request;
use crate::policy::{Attributes, Refusal};
use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

type Hook<T> = Arc<dyn Fn(&Request<'_>) -> T + Send + Sync>;
type PlanOf = Arc<dyn Fn(&Request<'_>, &str) -> Option<Cow<'static, str>> + Send + Sync>;
type BodyOf = Arc<dyn Fn(&Refusal) -> String + Send + Sync>;

#[derive(Clone, Default)]
pub(super) struct Hooks {
    /// In the order of the description's limits.
    pub(super) limits: Vec<LimitHooks>,
    pub(super) exempt: Vec<Hook<bool>>,
    /// It replaces the description's list of statuses.
    pub(super) refund: Option<Arc<dyn Fn(u16) -> bool + Send + Sync>>,
    /// The content type, and the text.
    pub(super) refusal_body: Option<(&'static str, BodyOf)>,
}

#[derive(Clone, Default)]
pub(super) struct LimitHooks {
    pub(super) key: Option<Hook<Option<String>>>,
    pub(super) plan_of: Option<PlanOf>,
    pub(super) cost: Option<Hook<u64>>,
}

impl Attributes for (&Request<'_>, &Hooks) {
    fn path(&self) -> &str {
        self.0.path()
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.0.header(name)
    }

    #[inline]
    fn address(&self) -> Option<IpAddr> {
        self.0.address()
    }

    #[inline]
    fn is_exempt(&self) -> bool {
        self.1.exempt.iter().any(|exempt| exempt(self.0))
    }

    #[inline]
    fn cost(&self, limit: usize) -> u64 {
        self.1.limits[limit].cost.as_ref().map_or(1, |cost| cost(self.0))
    }

    fn key(&self, limit: usize) -> Option<String> {
        self.1.limits[limit].key.as_ref()?(self.0)
    }

    fn plan(&self, limit: usize, key: &str) -> Option<Cow<'static, str>> {
        self.1.limits[limit].plan_of.as_ref()?(self.0, key)
    }
}
