//! What a request has paid and holds, for its handler to correct or keep.

use super::open::{OpenClaim, SharedClaim};
use crate::policy::HeldPermits;
use crate::sync::locked;
use smallvec::SmallVec;
use std::fmt;
use std::sync::Arc;

/// Lets a handler say what its request really cost, to each limit that is [`settled`](super::Limit::settled). It can
/// also [keep the request's permit](Self::keep_permit).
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
pub struct Bill(SmallVec<[SharedClaim; 1]>);

/// Keeps a request counted as in progress until it is dropped. It comes from [`Bill::keep_permit`].
#[must_use = "the request stops counting as soon as this is dropped"]
pub struct KeptPermit {
    _permits: Vec<Arc<HeldPermits>>,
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

    /// Keeps the request counted against every `max_concurrent`, for work that outlasts its response, as a WebSocket
    /// does. Call it before the response has ended. After that there is nothing left to keep.
    ///
    /// ```
    /// use atomic_limiter::http::Bill;
    ///
    /// async fn start_job(bill: Bill) -> &'static str {
    ///     let permit = bill.keep_permit();
    ///     tokio::spawn(async move {
    ///         println!("working");
    ///         drop(permit);
    ///     });
    ///     "started"
    /// }
    /// ```
    pub fn keep_permit(&self) -> KeptPermit {
        KeptPermit {
            _permits: self.0.iter().map(|open| locked(open.lock()).keep_permits()).collect(),
        }
    }

    fn settle_each(&self, name: Option<&str>, cost: u64) {
        for open in &self.0 {
            let OpenClaim { policy, claim, .. } = &mut **locked(open.lock());
            claim.settle(&policy.limits, name, cost);
        }
    }

    pub(super) fn with(mut self, open: SharedClaim) -> Self {
        self.0.push(open);
        self
    }
}

impl fmt::Debug for Bill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bill").finish_non_exhaustive()
    }
}

impl fmt::Debug for KeptPermit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeptPermit").finish_non_exhaustive()
    }
}
