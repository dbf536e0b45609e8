//! An async client that keeps to an API's quota, however many tasks call it.

use atomic_limiter::{Denied, Quota, RateLimiter};
use std::sync::Arc;
use std::time::Duration;
use tokio::task::JoinSet;
use tokio::time::Instant;

struct Client {
    quota: RateLimiter,
    started: Instant,
}

impl Client {
    async fn fetch(&self, page: u32) -> Result<(), Denied> {
        self.quota.acquire_timeout(1, Duration::from_millis(1_500)).await?;
        println!("{:>5} ms: GET /items?page={page}", self.started.elapsed().as_millis());
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let client = Arc::new(Client {
        quota: RateLimiter::new(Quota::per_second(5).burst(3)),
        started: Instant::now(),
    });
    let mut tasks = JoinSet::new();
    for page in 1..=12 {
        let client = Arc::clone(&client);
        tasks.spawn(async move {
            if let Err(denied) = client.fetch(page).await {
                println!("page {page} would miss its deadline: {denied}");
            }
        });
    }
    tasks.join_all().await;
}
