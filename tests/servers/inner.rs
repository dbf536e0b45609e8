//! What the layer does about the service inside it.

use crate::client::header;
use crate::{per_address, quota};
use atomic_limiter::Clock;
use atomic_limiter::http::{Config, Limit, Limits};
use futures_util::FutureExt;
use hyper::{Request, Response};
use std::panic::AssertUnwindSafe;
use std::time::Duration;
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceExt, service_fn};

fn peer(last: u8) -> std::net::SocketAddr {
    ([192, 0, 2, last], 1).into()
}

#[tokio::test]
async fn a_delayed_or_refused_request_holds_no_place_in_the_inner_service() {
    let clock = Clock::manual();
    let limit = Limit::per_address("slow", quota("1/s")).max_delay(Duration::from_secs(7));
    let limits = Limits::new(Config::new().limit(limit).clock(clock.clone())).unwrap();
    let app =
        ConcurrencyLimit::new(service_fn(async |_| Ok::<_, ()>(Response::new(String::new()))), 4);
    // Each service is kept, as one that is used for a whole connection would be.
    let mut services = vec![limits.layer(app.clone()).with_peer(peer(1)); 20];
    let mut delayed = Vec::new();
    for service in &mut services {
        let mut response =
            Box::pin(service.ready().now_or_never().unwrap().unwrap().call(Request::new(())));
        if (&mut response).now_or_never().is_none() {
            delayed.push(response);
        }
    }
    assert_eq!(delayed.len(), 7);
    let other = limits.layer(app).with_peer(peer(2)).oneshot(Request::new(()));
    assert_eq!(other.now_or_never().unwrap().unwrap().status(), 200);
    for response in delayed {
        clock.advance(Duration::from_secs(1));
        assert_eq!(response.await.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn a_panic_is_refunded_at_once_though_an_outer_layer_catches_it_and_keeps_the_future() {
    let limits =
        Limits::new(per_address("5 total").max_concurrent(1).refund_when(|status| status == 500))
            .unwrap();
    let app = service_fn(|request: Request<bool>| {
        let panics_in_call = *request.body();
        assert!(!panics_in_call);
        async move {
            assert!(panics_in_call);
            Ok::<_, ()>(Response::new(String::new()))
        }
    });
    let mut service = limits.layer(app).with_peer(peer(1));
    assert!(
        std::panic::catch_unwind(AssertUnwindSafe(|| service.call(Request::new(true)))).is_err()
    );
    let mut kept = Box::pin(service.call(Request::new(false)));
    assert!(AssertUnwindSafe(&mut kept).catch_unwind().await.is_err());
    assert_eq!(limits.status("address", "192.0.2.1").await.unwrap().remaining(), 5);
}

/// The lines of `RateLimit` and `RateLimit-Policy` that the service sets, and the one of each that the client gets.
const MERGES: [([&[&str]; 2], [&str; 2]); 6] = [
    (
        [&[r#""a";r=1"#, r#""b";r=2;pk=:YQ==:"#], &[r#""a";q=3"#]],
        [r#""a";r=1, "b";r=2;pk=:YQ==:, "own";r=8"#, r#""a";q=3, "own";q=9"#],
    ),
    ([&[r#""own";r=50"#], &[r#""own";q=60"#]], [r#""own";r=8"#, r#""own";q=9"#]),
    ([&[r#""own";r=2, "own";r=3"#], &[r#""own";q=60"#]], [r#""own";r=2"#, r#""own";q=60"#]),
    ([&["limit=100, remaining=50, reset=5"], &["100;w=60"]], [r#""own";r=8"#, r#""own";q=9"#]),
    ([&["\"broken", r#""a";r=1"#, ""], &[]], [r#""a";r=1, "own";r=8"#, r#""own";q=9"#]),
    ([&[], &[r#""own";q=60, "a";q=1"#]], [r#""own";r=8"#, r#""a";q=1, "own";q=9"#]),
];
const FIELDS: [&str; 2] = ["ratelimit", "ratelimit-policy"];

fn own() -> Limits {
    Limits::new(Config::new().limit(Limit::global("own", quota("9 total")))).unwrap()
}

fn lines(
    inner: [&'static [&'static str]; 2],
) -> impl Iterator<Item = (&'static str, &'static str)> {
    FIELDS
        .into_iter()
        .zip(inner)
        .flat_map(|(name, lines)| lines.iter().map(move |line| (name, *line)))
}

#[tokio::test]
async fn inner_headers_are_merged_into_one_valid_field_with_each_name_once() {
    for (inner, expected) in MERGES {
        let app = service_fn(async |_| {
            lines(inner)
                .fold(Response::builder(), |it, (name, line)| it.header(name, line))
                .body(String::new())
        });
        let response = own().layer(app).oneshot(Request::new(())).await.unwrap();
        assert_eq!(FIELDS.map(|name| header(&response, name)), expected);
        assert_eq!(response.headers().len(), 2);
    }
}

#[test]
fn inner_headers_are_merged_on_actix_too() {
    use actix_web::{App, HttpResponse, test, web};
    for (inner, expected) in MERGES {
        let handler = move || async move {
            let mut response = HttpResponse::Ok();
            lines(inner).for_each(|line| _ = response.append_header(line));
            response.finish()
        };
        actix_web::rt::System::new().block_on(async {
            let app =
                test::init_service(App::new().wrap(own()).default_service(web::to(handler))).await;
            let response = test::call_service(&app, test::TestRequest::get().to_request()).await;
            assert_eq!(FIELDS.map(|name| response.headers().get(name).unwrap()), expected);
            assert_eq!(response.headers().len(), 2);
        });
    }
}

#[tokio::test]
async fn of_two_spent_items_with_one_name_the_longer_wait_stays() {
    let app = service_fn(async |_| Ok::<_, ()>(Response::new(String::new())));
    for texts in [["1/h", "1/s"], ["1/s", "1/h"]] {
        let [inner, outer] = texts.map(|text| {
            Limits::new(
                Config::new().limit(Limit::global("own", quota(text))).clock(Clock::manual()),
            )
            .unwrap()
        });
        let response = outer.layer(inner.layer(app)).oneshot(Request::new(())).await.unwrap();
        assert_eq!(header(&response, "ratelimit"), r#""own";r=0;t=3600"#);
    }
}
