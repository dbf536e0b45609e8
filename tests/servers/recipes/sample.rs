use atomic_limiter::http::Limits;

pub fn limits_on(limits: &Limits, method: &str, path: &str) -> Vec<String> {
    let request = http::Request::builder().method(method).uri(path).body(()).unwrap();
    let applied = limits.applying_to(&request, [192, 0, 2, 1].into());
    applied.into_iter().map(|limit| limit.name).collect()
}
