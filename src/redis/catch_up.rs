//! Sending the dues of keys that no call comes for.

use super::call::WeakQueue;
use super::due::Account;
use super::ledger::Ledger;
use super::link::PAUSE;
use super::node::MAX_BATCH;
use super::part::{Part, RedisOperation};
use std::sync::Arc;

/// Looks at each key that has dues, since a node sends those ahead of any call. It runs until the queue is gone.
pub(super) async fn catch_up(ledger: Arc<Ledger>, queue: WeakQueue) -> Option<()> {
    loop {
        while ledger.is_empty() {
            ledger.has_dues.notified().await;
        }
        let mut looks = Vec::new();
        for Account { buckets, key, timeout } in ledger.next_accounts(MAX_BATCH) {
            let part = Part::new(buckets, key, 0);
            looks.push(queue.upgrade()?.call(RedisOperation::Look, vec![part], timeout, None));
        }
        let mut is_answered = false;
        for look in looks {
            is_answered |= matches!(look.await, Ok(Ok(_)));
        }
        if !is_answered {
            tokio::time::sleep(PAUSE).await;
        }
    }
}
