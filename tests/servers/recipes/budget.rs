use atomic_limiter::Quota;
use atomic_limiter::http::{Bill, Config};

#[derive(Clone)]
pub struct Tenant {
    pub name: String,
    pub budget: Quota,
}

pub fn with_tenants(file: Config) -> Config {
    file.key_function("tenant", |request| Some(request.extension::<Tenant>()?.name))
        .quota_function("plan", |request| Some(request.extension::<Tenant>()?.budget))
}

pub async fn complete(bill: Bill) -> &'static str {
    let model_tokens = 1_400;
    bill.settle(model_tokens);
    "an answer"
}
