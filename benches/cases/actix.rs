//! One call through the actix-web middleware.

use super::layer::{gateway, one_limit};
use super::{Case, Expect, Group, case};
use actix_web::dev::{Service, ServiceRequest, Transform, fn_service};
use actix_web::{Error, HttpRequest, HttpResponse, test::TestRequest};
use atomic_limiter::http::{Headers, Limits};
use futures_util::FutureExt;

thread_local! {
    /// To build one for each call would cost many times what is being timed.
    static REQUEST: HttpRequest = TestRequest::get()
        .peer_addr(([192, 0, 2, 1], 1000).into())
        .insert_header(("x-api-key", "key-of-a-paying-client"))
        .to_http_request();
}

pub(super) fn groups() -> Vec<Group> {
    let cases = || {
        let limits = |config| Some(Limits::new(config).unwrap());
        vec![
            through("no middleware", None),
            through("no headers", limits(one_limit().headers(Headers::None))),
            through("IETF headers", limits(one_limit())),
            through("gateway", limits(gateway())),
        ]
    };
    vec![Group { name: "actix-web", threads: vec![1], cases }]
}

/// A service cannot move between threads, so each call wraps its own.
fn through(name: &'static str, limits: Option<Limits>) -> Case {
    case(name, Expect::Admits, move |_| {
        let bare = fn_service(|request: ServiceRequest| {
            std::future::ready(Ok::<_, Error>(request.into_response(HttpResponse::Ok().finish())))
        });
        let request = ServiceRequest::from_request(REQUEST.with(HttpRequest::clone));
        let response = match &limits {
            Some(limits) => {
                limits.new_transform(bare).into_inner().unwrap().call(request).now_or_never()
            }
            None => bare.call(request).now_or_never(),
        };
        std::hint::black_box(response).is_some_and(|it| it.is_ok_and(|it| it.status() == 200))
    })
}
