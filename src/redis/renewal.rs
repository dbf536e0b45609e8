//! Shows Redis that this replica's waiters are still there.
//!
//! A line forgets a replica that it has not heard from for ten seconds. If that leaves bookings with no waiter, the
//! line ends and everyone else books again. Otherwise a process that stopped would hold up the fleet for as long as its
//! waiters would have waited. So while a line has distant bookings of this replica's, one task asks after it.

use super::call::CallQueue;
use super::due::Account;
use super::part::{Part, RedisOperation};
use crate::limiter::named::Digest;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

const RENEWAL: Duration = Duration::from_secs(3);

/// A nearer booking has had its turn long before its replica could be forgotten.
const DISTANT: Duration = Duration::from_secs(5);

thread_local! {
    /// The lines that have a task, by their bucket and their number. Only a connection's own thread has any.
    static WATCHED: RefCell<BTreeMap<(Digest, u64), Weak<()>>> = const { RefCell::new(BTreeMap::new()) };
}

/// Renews a line for as long as any copy of the answer is kept, if a booking so far off needs that.
pub(super) fn renew(
    queue: &CallQueue,
    account: impl FnOnce() -> Account,
    line: u64,
    wait: Duration,
) -> Option<Arc<()>> {
    let account = (wait > DISTANT).then(account)?;
    let bucket = account.buckets.bucket_id(account.key);
    let watched = WATCHED.with_borrow(|watched| watched.get(&(bucket, line)).cloned());
    if let Some(interest) = watched.as_ref().and_then(Weak::upgrade) {
        return Some(interest);
    }
    let interest = Arc::new(());
    WATCHED.with_borrow_mut(|watched| watched.insert((bucket, line), Arc::downgrade(&interest)));
    if watched.is_none() {
        tokio::spawn(watch(queue.clone(), account, line));
    }
    Some(interest)
}

async fn watch(queue: CallQueue, Account { buckets, key, timeout }: Account, line: u64) {
    let bucket = buckets.bucket_id(key);
    loop {
        tokio::time::sleep(RENEWAL).await;
        if WATCHED.with_borrow(|watched| watched[&(bucket, line)].strong_count() == 0) {
            WATCHED.with_borrow_mut(|watched| watched.remove(&(bucket, line)));
            return;
        }
        let part = Part::new(buckets.clone(), key, 0);
        let answer = queue.clone().call(RedisOperation::Renew, vec![part], timeout, None).await;
        if answer.is_ok_and(|it| it.is_ok_and(|it| it.replies[0].line_number() != Some(line))) {
            queue.nudges().nudge(bucket);
        }
    }
}
