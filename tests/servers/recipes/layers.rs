use atomic_limiter::http::Limits;
use axum::Router;
use axum::http::StatusCode;
use std::time::Duration;
use tower_http::{catch_panic::CatchPanicLayer, cors::CorsLayer, timeout::TimeoutLayer};

pub fn with_layers(routes: Router, limits: Limits, timeout: Duration) -> Router {
    routes
        .layer(TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, timeout))
        .layer(limits)
        .layer(CatchPanicLayer::new())
        .layer(CorsLayer::permissive())
}
