//! A layer whose requests stay in flight until the test ends them. It is called with no socket.

use atomic_limiter::Quota;
use atomic_limiter::http::{Bill, Config, Headers, Limit, Limits};
use futures_util::future::{Either, LocalBoxFuture, select};
use hyper::{Request, Response};
use std::sync::{Arc, Mutex};
use tokio::sync::oneshot;
use tower::{Layer, Service};

pub struct InFlight {
    pub bill: Bill,
    status: oneshot::Sender<u16>,
    response: LocalBoxFuture<'static, Response<()>>,
}

/// A limit called `budget`, whose estimate is the request's `cost` header. For one that is per key, the key is
/// `acme`, and any `plan` header is its quota.
pub fn budget(quota: Quota, is_global: bool) -> Limit {
    let limit = match is_global {
        true => Limit::global("budget", quota),
        false => Limit::per_key("budget", quota, |_| Some("acme".into())),
    };
    limit.cost(|request| request.header("cost").unwrap().parse().unwrap()).settled()
}

pub fn by_plan() -> Limit {
    budget(Quota::total(0), false).quota_of(|request| request.header("plan")?.parse().ok())
}

pub fn config(limit: Limit) -> Config {
    Config::new().limit(limit).headers(Headers::XRateLimit).refund_when(|status| status >= 500)
}

/// Gives `None` if the request is refused.
pub async fn begin(limits: &Limits, plan: &str, cost: u64) -> Option<InFlight> {
    let ((send_bill, bill), (status, get_status)) = (oneshot::channel(), oneshot::channel());
    let channels = Arc::new(Mutex::new(Some((send_bill, get_status))));
    let app = tower::service_fn(move |request: Request<()>| {
        let (send_bill, status) = channels.lock().unwrap().take().unwrap();
        send_bill.send(request.extensions().get::<Bill>().cloned().unwrap_or_default()).unwrap();
        async { Response::builder().status(status.await.unwrap_or(200)).body(String::new()) }
    });
    let request = Request::get("/").header("plan", plan).header("cost", cost).body(()).unwrap();
    let response = limits.layer(app).with_peer(([192, 0, 2, 1], 1).into()).call(request);
    let response = Box::pin(async { response.await.unwrap().map(drop) });
    match select(bill, response).await {
        Either::Left((Ok(bill), response)) => Some(InFlight { bill, status, response }),
        _ => None,
    }
}

impl InFlight {
    /// Has its handler answer, and gives the tokens that the response says are left.
    pub async fn end(self, status: u16) -> Option<u64> {
        self.status.send(status).unwrap();
        let response = self.response.await;
        response.headers().get("x-ratelimit-remaining")?.to_str().unwrap().parse().ok()
    }
}
