//! Worker threads call a request handler that is guarded by a rate and by a concurrency limit.

use atomic_limiter::{ConcurrencyLimiter, Quota, RateLimiter};
use std::error::Error;
use std::thread;
use std::time::Duration;

struct Service {
    rate: RateLimiter,
    in_progress: ConcurrencyLimiter,
}

impl Service {
    fn handle(&self) -> Result<(), Box<dyn Error>> {
        // The permit first: if the rate then refuses, dropping the permit has cost nothing.
        let _permit = self.in_progress.try_acquire(1)?;
        self.rate.try_acquire(1)?;
        thread::sleep(Duration::from_millis(20));
        Ok(())
    }
}

fn main() {
    let service = &Service {
        rate: RateLimiter::new(Quota::per_second(10)),
        in_progress: ConcurrencyLimiter::new(3),
    };
    thread::scope(|scope| {
        for worker in 1..=4 {
            scope.spawn(move || {
                for request in 1..=6 {
                    match service.handle() {
                        Ok(()) => println!("worker {worker}, request {request}: handled"),
                        Err(why) => {
                            println!("worker {worker}, request {request}: throttled ({why})")
                        }
                    }
                    thread::sleep(Duration::from_millis(5));
                }
            });
        }
    });
}
