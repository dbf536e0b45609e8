use atomic_limiter::Quota;
use atomic_limiter::http::Limit;

pub fn by_key(is_real: fn(&str) -> bool) -> Limit {
    Limit::per_key("client", Quota::per_minute(10), move |request| {
        let in_query = || {
            let mut pairs = form_urlencoded::parse(request.query()?.as_bytes());
            Some(pairs.find(|(name, _)| name == "key")?.1.into_owned())
        };
        request.header("x-api-key").map(String::from).or_else(in_query).filter(|key| is_real(key))
    })
}
