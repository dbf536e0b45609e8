//! A request's payment to one bucket, shared by whoever names its cost and whoever takes the steps to it.
//!
//! In Redis those are different threads, and the cost may change many times during one round trip. Only one
//! party takes steps at a time, and it goes on until the payment has reached the latest cost.

use crate::bucket::{Change, Payment, Settled, Status, Step};
use crate::sync::{Mutex, locked};
use std::task::{Poll, Waker};

/// It is public only to the loom models.
pub struct Settlement(Mutex<SettlementState>);

struct SettlementState {
    payment: Payment,
    cost: u64,
    /// Whether somebody is taking steps.
    is_running: bool,
    /// The step whose outcome is not known yet.
    step: Option<Step>,
    /// The bucket as the take or the latest step left it.
    status: Status,
    /// That of a response whose headers are to show the status.
    waker: Option<Waker>,
}

impl Settlement {
    /// `status` is that of the take.
    pub(crate) fn new(payment: Payment, status: Status) -> Self {
        let cost = payment.cost();
        Self(Mutex::new(SettlementState {
            payment,
            cost,
            is_running: false,
            step: None,
            status,
            waker: None,
        }))
    }

    /// Names a new cost. If this gives `true`, the caller must see that steps are taken until there are none.
    #[must_use]
    pub fn set_cost(&self, cost: u64) -> bool {
        let mut state = locked(self.0.lock());
        let has_changed = std::mem::replace(&mut state.cost, cost) != cost;
        has_changed && !std::mem::replace(&mut state.is_running, true)
    }

    /// The step to take. It stays the same until its outcome is [recorded](Self::record).
    pub(crate) fn next_step(&self) -> Option<Step> {
        let mut state = locked(self.0.lock());
        let SettlementState { payment, cost, step, .. } = &mut *state;
        *step = step.or_else(|| payment.step_to(*cost));
        if step.is_some() {
            return *step;
        }
        state.is_running = false;
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
        None
    }

    /// The tokens between the latest cost and the one that the steps have reached.
    #[cfg(feature = "redis")]
    pub(crate) fn gap(&self) -> u64 {
        let SettlementState { payment, cost, .. } = &*locked(self.0.lock());
        payment.cost().abs_diff(*cost)
    }

    /// Whether the step under way stops short of the cost, as a refund of tokens from two windows does.
    #[cfg(feature = "redis")]
    pub(crate) fn needs_more_steps(&self) -> bool {
        let SettlementState { payment, cost, step, .. } = &*locked(self.0.lock());
        step.is_some_and(|step| step.change.tokens() != payment.cost().abs_diff(*cost))
    }

    /// With no `status` from the store, the last one is moved by what the step did.
    pub(crate) fn record(&self, settled: Settled, status: Option<Status>) {
        let mut state = locked(self.0.lock());
        let Some(step) = state.step.take() else { return };
        state.payment.record(step, settled);
        let Status { token, missing, .. } = state.status;
        let units = settled.tokens.saturating_mul(token);
        let missing = match step.change {
            Change::Refund { .. } => missing.saturating_sub(units),
            Change::Charge { .. } => missing.saturating_add(units),
        };
        state.status = status.unwrap_or(Status { missing, ..state.status });
    }

    /// Takes steps until there are none.
    pub(crate) fn run(&self, mut take: impl FnMut(Step) -> (Settled, Option<Status>)) {
        while let Some(step) = self.next_step() {
            let (settled, status) = take(step);
            self.record(settled, status);
        }
    }

    /// The bucket's status, once no step is under way.
    pub fn poll_status(&self, waker: &Waker) -> Poll<Status> {
        let mut state = locked(self.0.lock());
        if state.is_running {
            state.waker = Some(waker.clone());
            return Poll::Pending;
        }
        Poll::Ready(state.status)
    }
}

#[cfg(atomic_limiter_loom)]
impl Settlement {
    /// Takes `n` tokens for a request.
    pub fn begin(limiter: &crate::RateLimiter, n: u64) -> Self {
        use crate::wait::BucketAccess;
        let (status, _) = limiter.take(n).expect("the tokens are there");
        let stamp = crate::bucket::Stamp::of_word(limiter.quota(), &limiter.look().level);
        Self::new(Payment::new(stamp, n), status)
    }

    /// Locks a client out for an hour, as a layer does when it has refused `n` tokens.
    pub fn lock_out(limiter: &crate::RateLimiter, n: u64) {
        crate::limiter::lockout::lock_out(limiter, n, std::time::Duration::from_secs(3_600));
    }

    /// Names a cost, as a layer does.
    pub fn settle(&self, limiter: &crate::RateLimiter, cost: u64) {
        if self.set_cost(cost) {
            self.run(|step| {
                let (settled, status) = limiter.settle(step);
                (settled, Some(status))
            });
        }
    }
}
