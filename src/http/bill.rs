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
pub struct Bill(Vec<Account>);

pub(super) type Account = Arc<Mutex<Held>>;

/// A claim, and the policy that it was made under. Dropping it gives back any permits.
pub(super) struct Held {
    pub(super) enforced: Pinned,
    pub(super) claim: Claim,
}

impl Bill {
    /// Makes `cost` the whole of what the request has paid. It does not wait, even for Redis.
    ///
    /// More than was taken is charged, and can put the bucket in debt by up to one burst. Less is refunded,
    /// but for what has refilled since, and never to a later window. A change of quota since the take can
    /// cost it the refund. Once a request is settled, its status does not refund it.
    ///
    /// Call it again as a stream goes on, each time with the cost so far, so that a client who leaves half-way
    /// has paid for what it got. After a call that charged, a lower cost refunds nothing. So give an estimate
    /// through [`cost`](super::Limit::cost), and not through this.
    pub fn settle(&self, cost: u64) {
        for account in &self.0 {
            let Held { enforced, claim } = &mut *locked(account.lock());
            enforced.policy.settle(claim, cost);
        }
    }

    pub(super) fn with(mut self, account: Account) -> Self {
        self.0.push(account);
        self
    }
}

impl fmt::Debug for Bill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bill").finish_non_exhaustive()
    }
}

impl Held {
    pub(super) fn release(&mut self) {
        self.enforced.policy.release(&mut self.claim);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.release();
    }
}
