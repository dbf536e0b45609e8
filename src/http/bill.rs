//! What a request has paid, for its handler to correct.

use super::enforced::Pinned;
use crate::policy::Claim;
use crate::sync::locked;
use std::fmt;
use std::sync::{Arc, Mutex};

/// Lets a handler say what its request really cost, to each limit that is [`settled`](super::Limit::settled).
///
/// It is an extractor for axum and actix-web. With hyper or tonic, find it in the request's extensions. Clones
/// are the same bill, and it can outlive the response, so a stream can keep one. If no such limit applied to
/// the request, settling does nothing.
///
/// ```
/// use atomic_limiter::http::Bill;
///
/// async fn complete(bill: Bill) -> &'static str {
///     let (text, model_tokens) = ("an answer", 1_400);
///     bill.settle(model_tokens);
///     text
/// }
/// ```
#[derive(Clone, Default)]
pub struct Bill(Vec<SharedClaim>);

pub(super) type SharedClaim = Arc<Mutex<HeldClaim>>;

/// A claim, and the policy that it was made under. Dropping it gives back any permits.
pub(super) struct HeldClaim {
    pub(super) enforced: Pinned,
    pub(super) claim: Claim,
}

impl Bill {
    /// Makes `cost` the whole of what the request pays. It does not wait, even for Redis.
    ///
    /// More than was taken is charged, and can put the bucket in debt by up to one burst. Less is refunded,
    /// however long the request took, but never to a later window or to a quota of another shape. Call it as
    /// often as you like: the request pays the last cost, once. Its status then does not refund it.
    ///
    /// A streamed body should call it with the cost so far as it goes. Until that body ends or its client
    /// leaves, what was taken stays held, and only a higher cost counts at once. The request then pays the last
    /// cost that it gave.
    pub fn settle(&self, cost: u64) {
        self.settle_each(None, cost);
    }

    /// [`settle`](Self::settle) for only the limit of this name, so that each can have its own cost. If no such
    /// limit applied to the request, this does nothing.
    ///
    /// ```
    /// use atomic_limiter::http::Bill;
    ///
    /// async fn complete(bill: Bill) -> &'static str {
    ///     bill.settle_limit("input", 700);
    ///     bill.settle_limit("output", 40);
    ///     "an answer"
    /// }
    /// ```
    pub fn settle_limit(&self, name: &str, cost: u64) {
        self.settle_each(Some(name.trim()), cost);
    }

    fn settle_each(&self, name: Option<&str>, cost: u64) {
        for account in &self.0 {
            let HeldClaim { enforced, claim } = &mut *locked(account.lock());
            enforced.policy.settle(claim, name, cost);
        }
    }

    pub(super) fn with(mut self, account: SharedClaim) -> Self {
        self.0.push(account);
        self
    }
}

impl fmt::Debug for Bill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bill").finish_non_exhaustive()
    }
}

impl HeldClaim {
    /// Lets go of all that the request holds while its response is under way.
    pub(super) fn release(&mut self) {
        self.enforced.policy.end_stream(&mut self.claim);
        self.enforced.policy.release(&mut self.claim);
    }
}

impl Drop for HeldClaim {
    fn drop(&mut self) {
        self.release();
    }
}
