//! The `redis` feature without `redis-tls`. `.ci/run` builds this apart, since the other tests have both.
#![cfg(all(feature = "redis", not(feature = "redis-tls")))]

use atomic_limiter::{RedisError, RedisStore};

#[test]
fn a_tls_url_is_an_error_that_names_the_feature() {
    for url in ["rediss://:secret@127.0.0.1", " REDISS://127.0.0.1\n", "valkeys://127.0.0.1"] {
        let error = RedisStore::open(url).unwrap_err();
        let is_clear = |text: &str| text.contains("`redis-tls`") && !text.contains("secret");
        assert!(matches!(&error, RedisError::Invalid(text) if is_clear(text)), "{error}");
    }
}
