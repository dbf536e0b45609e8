//! A wait that blocks its thread.

use super::waiter::{Step, Waiter};
use crate::access::Access;
use crate::sync::{Thread, current, park, park_timeout};
use crate::{Denied, Status};
use std::ops::Deref;
use std::sync::Arc;
use std::task::{Wake, Waker};

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl<B: Deref<Target: Access>> Waiter<B> {
    pub(crate) fn block(mut self) -> Result<Status, Denied> {
        let waker: Waker = Arc::new(Unpark(current())).into();
        loop {
            match self.poll(&waker) {
                Step::Break(answer) => return answer,
                Step::Continue(Some(duration)) => park_timeout(duration),
                Step::Continue(None) => park(),
            }
        }
    }
}
