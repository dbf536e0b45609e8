//! A wait for one bucket. It is a plain take unless it has to join the line.

use super::all::{Take, Wait};
use crate::bucket::{Denied, Status};
use crate::wait::BucketAccess;
use std::time::Duration;
#[cfg(feature = "_async")]
use {
    super::all::Bucket,
    crate::wait::must_yield,
    std::fmt,
    std::pin::Pin,
    std::sync::Arc,
    std::task::{Context, Poll},
};

/// It is small and allocates nothing until it has to join the line.
#[cfg(feature = "_async")]
pub(crate) struct Acquire<B: BucketAccess> {
    bucket: B,
    n: u64,
    timeout: Option<Duration>,
    in_line: Option<Box<Wait<B>>>,
}

/// The future of `acquire_owned`. It is `Send`, `Unpin` and `'static`.
#[cfg(feature = "_async")]
#[must_use = "futures do nothing unless polled"]
pub struct OwnedAcquire(Acquire<Arc<dyn Bucket + Send>>);

/// Blocks this thread until it has `n` tokens.
#[inline(always)]
pub(super) fn block<B: BucketAccess>(
    bucket: B,
    n: u64,
    timeout: Option<Duration>,
) -> Result<Status, Denied> {
    match take_unless_in_line(&bucket, n) {
        Some(status) => Ok(status),
        None => block_in_line(&bucket, n, timeout),
    }
}

#[inline(never)]
fn block_in_line(
    bucket: &dyn BucketAccess,
    n: u64,
    timeout: Option<Duration>,
) -> Result<Status, Denied> {
    let mut wait = wait_for(bucket, n, timeout);
    wait.block().map(|()| wait.takes[0].status()).map_err(|refused| refused.denied)
}

/// Takes the tokens if they are there and nobody is in line.
#[inline(always)]
pub(crate) fn take_unless_in_line(bucket: &impl BucketAccess, n: u64) -> Option<Status> {
    if bucket.has_line() { None } else { bucket.take(n).map(|(status, _)| status).ok() }
}

fn wait_for<B: BucketAccess>(bucket: B, n: u64, timeout: Option<Duration>) -> Wait<B> {
    Wait::new(vec![Take::new(bucket, n)]).within(timeout)
}

#[cfg(feature = "_async")]
impl<B: BucketAccess + Clone> Acquire<B> {
    #[inline(always)]
    pub(super) fn new(bucket: B, n: u64, timeout: Option<Duration>) -> Self {
        Self { bucket, n, timeout, in_line: None }
    }

    #[cold]
    fn join(&mut self) -> &mut Wait<B> {
        let wait =
            self.in_line.insert(Box::new(wait_for(self.bucket.clone(), self.n, self.timeout)));
        wait.join();
        wait
    }
}

#[cfg(feature = "_async")]
impl<B: BucketAccess + Clone + Unpin> Future for Acquire<B> {
    type Output = Result<Status, Denied>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let wait = match &mut self.in_line {
            Some(wait) => wait,
            None if must_yield(context) => {
                self.join();
                return Poll::Pending;
            }
            None => match take_unless_in_line(&self.bucket, self.n) {
                Some(status) => return Poll::Ready(Ok(status)),
                None => self.join(),
            },
        };
        let answer = wait.poll_task(context);
        answer.map_ok(|()| wait.takes[0].status()).map_err(|refused| refused.denied)
    }
}

#[cfg(feature = "_async")]
impl OwnedAcquire {
    pub(super) fn new(bucket: Arc<dyn Bucket + Send>, n: u64) -> Self {
        Self(Acquire::new(bucket, n, None))
    }
}

#[cfg(feature = "_async")]
impl Future for OwnedAcquire {
    type Output = Result<Status, Denied>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context)
    }
}

#[cfg(feature = "_async")]
impl fmt::Debug for OwnedAcquire {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnedAcquire").finish_non_exhaustive()
    }
}
