//! No pattern or path panics, and a pattern matches the same paths whatever others stand beside it.
#![no_main]

use atomic_limiter::Quota;
use atomic_limiter::http::{Config, Limit, Limits};
use std::task::{Context, Poll, Waker};
use tower::{Layer, Service};

/// A limit for each pattern, named by its place.
fn limits<'a>(patterns: impl Iterator<Item = (usize, &'a &'a str)>) -> Option<Limits> {
    let limit = |(place, text): (usize, &&str)| {
        Limit::global(place.to_string(), Quota::total(9)).matching([*text])
    };
    Limits::new(patterns.map(limit).fold(Config::new(), Config::limit)).ok()
}

/// The items of the limits that apply.
fn matched(limits: &Limits, uri: &http::Uri) -> Option<String> {
    let app = tower::service_fn(|_| async { Ok::<_, ()>(http::Response::new(String::new())) });
    let call = limits.layer(app).call(http::Request::get(uri).body(()).unwrap());
    let Poll::Ready(response) = std::pin::pin!(call).poll(&mut Context::from_waker(Waker::noop()))
    else {
        panic!("nothing here waits");
    };
    Some(response.unwrap().headers().get("ratelimit")?.to_str().unwrap().into())
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let lines: Vec<_> = text.lines().take(6).collect();
    let Some((uri, patterns)) = lines.split_first() else { return };
    let (Some(all), Ok(uri)) = (limits(patterns.iter().enumerate()), uri.parse()) else { return };
    let alone = |pattern| matched(&limits([pattern].into_iter()).unwrap(), &uri);
    let each: Vec<_> = patterns.iter().enumerate().filter_map(alone).collect();
    assert_eq!(matched(&all, &uri).unwrap_or_default(), each.join(", "));
});
