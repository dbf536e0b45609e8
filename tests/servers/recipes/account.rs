use atomic_limiter::Quota;
use atomic_limiter::http::{Config, ConfigError, Limit, Limits};
use axum::extract::{Json, Request};
use axum::http::{StatusCode, request::Parts};
use axum::routing::MethodRouter;

/// The handler reads this from the extensions, so that it and the limit see the same account.
#[derive(Clone, serde::Deserialize)]
pub struct Login {
    pub account: String,
    pub password: String,
}

async fn read_login(mut head: Parts, Json(mut login): Json<Login>) -> Request {
    login.account = login.account.trim().to_lowercase();
    head.extensions.insert(login);
    Request::from_parts(head, Default::default())
}

pub fn limited(login: MethodRouter) -> Result<MethodRouter, ConfigError> {
    let by_account = Limit::per_key("account", Quota::per_hour(10), |request| {
        Some(request.extension::<Login>()?.account)
    });
    let config = Config::new()
        .limit(Limit::per_address("address", Quota::per_hour(100)))
        .limit(by_account)
        .refund_when(|status| status != StatusCode::UNAUTHORIZED);
    Ok(login.layer(Limits::new(config)?).route_layer(axum::middleware::map_request(read_login)))
}
