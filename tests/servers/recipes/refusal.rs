use atomic_limiter::http::{Config, RefusalKind};
use http::{HeaderValue, StatusCode};

pub fn with_own_refusals(config: Config) -> Config {
    config.refusal_response(|request, refusal, response| {
        if refusal.limit() == "budget" && matches!(refusal.kind(), RefusalKind::Quota(_)) {
            *response.status_mut() = StatusCode::PAYMENT_REQUIRED;
            response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        }
        let id = request.header("x-request-id");
        let body = serde_json::json!({ "error": refusal.message(), "request_id": id });
        response.headers_mut().insert("content-type", HeaderValue::from_static("application/json"));
        *response.body_mut() = body.to_string().into();
    })
}
