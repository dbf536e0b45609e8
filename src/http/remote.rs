//! The parts of a decision that differ when the buckets are in Redis.

use super::refusal::Cause;
use super::rules::{Buckets, Rules};
use super::ticket::{Claim, Ticket};
use super::{Config, Limit, Limits};
use crate::redis::{Take, take_all};
use crate::{Quota, RedisError, RedisLimiter, RedisStore};
use std::sync::Arc;

/// A reload with the same Redis settings goes on with the connection that it has.
pub(super) fn keep_connection(config: &mut Config, old: Option<&Rules>) {
    if let (Some(new), Some(old)) =
        (&mut config.redis, old.and_then(|old| old.config.redis.as_ref()))
    {
        new.reuse_connection(old);
    }
}

/// All plans of a limit share its name in Redis, so a key that changes plan keeps its tokens.
pub(super) fn buckets(
    store: &RedisStore,
    limit: &Limit,
    quota: Quota,
    max_keys: usize,
    old: Option<&Buckets>,
) -> Result<Buckets, String> {
    let mut limiter =
        RedisLimiter::new(store, &limit.name, quota).map_err(|error| error.to_string())?;
    if limit.leased {
        limiter = limiter.leased();
    }
    limiter.fallback.set_max_keys(max_keys);
    if let Some(Buckets::Redis(old)) = old {
        limiter.fallback = Arc::clone(&old.fallback);
    }
    Ok(Buckets::Redis(limiter.into()))
}

fn limiter<'a>(claim: &Claim, rules: &'a Rules) -> &'a Arc<RedisLimiter> {
    match &claim.tier(rules).buckets {
        Buckets::Redis(limiter) => limiter,
        _ => unreachable!("a config is all in Redis or all in process"),
    }
}

impl Ticket {
    /// Whether the request has tokens to take from Redis, or took them there.
    pub(super) fn is_remote(&self) -> bool {
        self.rules.config.redis.is_some() && !self.claims.is_empty()
    }

    pub(super) async fn decide_remotely(mut self, limits: Limits) -> Self {
        let keys: Vec<[u8; 16]> = self.claims.iter().map(|claim| claim.key.to_be_bytes()).collect();
        let takes: Vec<Take<'_>> = self
            .claims
            .iter()
            .zip(&keys)
            .map(|(claim, key)| Take { limiter: limiter(claim, &self.rules), key, n: claim.cost })
            .collect();
        let outcome = match take_all(&takes).await {
            Ok(grants) => {
                self.claims
                    .iter_mut()
                    .zip(grants)
                    .for_each(|(claim, grant)| claim.grant = Some(Box::new(grant)));
                Ok(())
            }
            Err(RedisError::Denied(refused)) => Err(Cause::Rate(refused)),
            Err(_) => Err(Cause::Store),
        };
        self.conclude(&limits, outcome);
        self
    }

    /// The response does not wait for this, so its headers show the tokens before the refund.
    pub(super) fn refund_remotely(&self) {
        for claim in &self.claims {
            let (limiter, key, n) =
                (Arc::clone(limiter(claim, &self.rules)), claim.key.to_be_bytes(), claim.cost);
            if let Some(grant) = claim.grant.as_deref().cloned() {
                tokio::spawn(async move {
                    Take { limiter: &limiter, key: &key, n }.refund_late(grant).await
                });
            }
        }
    }
}
