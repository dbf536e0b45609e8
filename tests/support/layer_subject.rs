//! One client of a layer, under the seeded series.

use crate::billed::{self, InFlight};
use crate::series::{Call, Calls, Subject};
use atomic_limiter::http::{Config, Limits};
use atomic_limiter::{Quota, Status};
use std::time::Duration;

/// Moves the clock. If no request is in flight, it may replace the limits.
type Wait = Box<dyn FnMut(Duration, Option<&mut Limits>)>;

pub struct Client {
    pub calls: Calls,
    limits: Limits,
    quota: Quota,
    requests: Vec<InFlight>,
    /// Gives the config for a quota. With none, each request names its own.
    reload: Option<Box<dyn Fn(Quota) -> Config>>,
    wait: Wait,
}

impl Client {
    pub fn new(
        config: Config,
        quota: Quota,
        reload: Option<Box<dyn Fn(Quota) -> Config>>,
        wait: impl FnMut(Duration, Option<&mut Limits>) + 'static,
    ) -> Self {
        let limits = Limits::new(config).unwrap();
        Self {
            calls: Calls::Requests,
            limits,
            quota,
            requests: Vec::new(),
            reload,
            wait: Box::new(wait),
        }
    }
}

impl Subject for Client {
    fn is_lazy(&self) -> bool {
        self.reload.is_none()
    }

    fn calls(&self) -> Calls {
        self.calls
    }

    async fn set_quota(&mut self, quota: Quota) {
        self.quota = quota;
        self.reload.iter().for_each(|config| self.limits.reload(config(quota)).unwrap());
    }

    async fn wait(&mut self, time: Duration) {
        let can_restart = self.requests.is_empty() && self.reload.is_none();
        (self.wait)(time, can_restart.then_some(&mut self.limits));
    }

    async fn status(&mut self) -> Status {
        match self.reload {
            Some(_) => self.limits.status("budget", "acme").await.unwrap(),
            None => self.limits.status_under("budget", "acme", self.quota).await.unwrap(),
        }
    }

    async fn call(&mut self, call: Call) -> u64 {
        match call {
            Call::Begin(cost) => {
                let request = billed::begin(&self.limits, &self.quota.to_string(), cost).await;
                let request = request.filter(|_| !self.quota.is_unlimited());
                return request.map(|it| self.requests.push(it)).map_or(0, |()| cost);
            }
            Call::End { request, fails } => {
                let status = if fails { 500 } else { 200 };
                return self.requests.remove(request).end(status).await.unwrap_or(0);
            }
            Call::Settle(request, cost) => {
                self.requests[request].bill.settle(cost);
                // In Redis, this waits until that has been made, so that the clock cannot move first.
                self.status().await;
            }
            Call::Reset => self.limits.reset("budget", "acme").await.unwrap(),
            _ => unreachable!("a layer has no such call"),
        }
        0
    }
}
