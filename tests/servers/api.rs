//! The ordinary jobs of an API, with the buckets in this process.

use crate::jobs::{self, Api};

macro_rules! in_process {
    ($($job:ident),*) => {$(
        #[tokio::test]
        async fn $job() {
            for framework in 0..3 {
                let (config, seen) = jobs::config();
                let crate::Server { address, limits, clock, gate } = crate::server(framework, config);
                let add_store = Box::new({
                    let clock = clock.clone();
                    move |config: atomic_limiter::http::Config| config.clock(clock.clone())
                });
                let advance = Box::new(move |time| clock.advance(time));
                jobs::$job(Api { address, limits, gate, advance, add_store }, seen).await;
            }
        }
    )*};
}

crate::for_each_job!(in_process);
