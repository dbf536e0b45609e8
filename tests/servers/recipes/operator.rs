use atomic_limiter::http::{ControlError, Limits};
use std::time::Duration;

pub async fn block_the_heaviest(limits: &Limits) -> Result<(), ControlError> {
    for (client, used) in limits.top_clients("client", 3)? {
        if used >= 10 {
            client.block(Duration::from_secs(600)).await?;
        }
    }
    Ok(())
}

pub async fn let_back_in(limits: &Limits, address: &str) -> Result<(), ControlError> {
    limits.client("client", address).reset().await
}
