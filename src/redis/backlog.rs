//! The calls that one server has yet to answer, and how long it has been silent.

use super::batch::{Batch, Replies};
use super::call::Call;
use super::failure::Failure;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;
use tokio::sync::{Notify, mpsc::UnboundedReceiver};
use tokio::time::{Instant, timeout};

/// Silence is timed in slices of this length.
const SLICE: Duration = Duration::from_millis(10);

pub(super) struct Backlog {
    pub(super) inbox: UnboundedReceiver<Call>,
    /// Calls that have not been sent. Cancelling one costs nothing.
    pub(super) waiting: VecDeque<Call>,
    pub(super) in_flight: VecDeque<Batch>,
    /// How long the server has owed us an answer and sent none.
    silence: Duration,
    /// No call here has a shorter timeout.
    shortest_timeout: Duration,
    /// No call that has ever come had a longer one.
    pub(super) longest_timeout: Duration,
}

struct BacklogProgress(Notify);

impl Wake for BacklogProgress {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl Backlog {
    pub(super) fn new(inbox: UnboundedReceiver<Call>) -> Self {
        Self {
            inbox,
            waiting: VecDeque::new(),
            in_flight: VecDeque::new(),
            silence: Duration::ZERO,
            shortest_timeout: Duration::MAX,
            longest_timeout: Duration::ZERO,
        }
    }

    pub(super) fn push(&mut self, call: Call) {
        self.shortest_timeout = self.shortest_timeout.min(call.timeout);
        self.longest_timeout = self.longest_timeout.max(call.timeout);
        self.waiting.push_back(call);
    }

    /// Puts calls back at the front, in their order.
    pub(super) fn push_back_in(&mut self, calls: Vec<Call>) {
        for call in calls.into_iter().rev() {
            self.shortest_timeout = self.shortest_timeout.min(call.timeout);
            self.waiting.push_front(call);
        }
    }

    pub(super) fn read_inbox(&mut self) {
        while let Ok(call) = self.inbox.try_recv() {
            self.push(call);
        }
    }

    /// Waits until the oldest batch has its replies, or with `wants_calls`, until a new call comes.
    pub(super) async fn next_replies(
        &mut self,
        wants_calls: bool,
    ) -> Result<Option<(Batch, Replies)>, Failure> {
        let (slice, start) = (self.next_slice(), Instant::now());
        let mut new_call = None;
        let event = poll_fn(|context| {
            self.in_flight.iter_mut().for_each(|batch| batch.poll(context));
            match self.in_flight[0].take_replies() {
                None if wants_calls => self.inbox.poll_recv(context).map(|call| {
                    new_call = call;
                    None
                }),
                None => Poll::Pending,
                replies => Poll::Ready(replies),
            }
        });
        let replies = timeout(slice, event).await.ok().flatten();
        new_call.into_iter().for_each(|call| self.push(call));
        match replies {
            Some(_) => self.silence = Duration::ZERO,
            None => self.count_silence(start)?,
        }
        Ok(replies.and_then(|replies| Some((self.in_flight.pop_front()?, replies))))
    }

    /// Waits for a connection. That takes several round trips, which all happen inside `connecting`. It
    /// is woken only when one of them has ended, so each wake-up ends the silence.
    pub(super) async fn wait_for<T>(
        &mut self,
        connecting: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let (mut connecting, progress) =
            (pin!(connecting), Arc::new(BacklogProgress(Notify::new())));
        let waker = Waker::from(progress.clone());
        loop {
            if let Poll::Ready(outcome) = connecting.as_mut().poll(&mut Context::from_waker(&waker))
            {
                return Ok(outcome);
            }
            let mut start = Instant::now();
            while timeout(self.next_slice(), progress.0.notified()).await.is_err() {
                self.count_silence(std::mem::replace(&mut start, Instant::now()))?;
            }
            self.silence = Duration::ZERO;
        }
    }

    fn next_slice(&self) -> Duration {
        SLICE.min(self.shortest_timeout.saturating_sub(self.silence))
    }

    /// Counts the time since `start`, and fails each call whose timeout the silence has reached. It
    /// gives an error when no call is left.
    ///
    /// If this thread is held up, as when the whole process is, it cannot tell whether the server was
    /// silent. So a slice counts for two at most, however long it took.
    fn count_silence(&mut self, start: Instant) -> Result<(), Failure> {
        self.silence += start.elapsed().min(2 * SLICE);
        self.read_inbox();
        let silence = self.silence;
        if silence < self.shortest_timeout {
            return Ok(());
        }
        let (mut failure, mut next) = (None, None::<Duration>);
        for call in self.in_flight.iter_mut().flat_map(Batch::calls).chain(&mut self.waiting) {
            if call.timeout <= silence {
                call.fail(failure.get_or_insert_with(|| Failure::silence(call.timeout)));
            } else {
                next = Some(next.map_or(call.timeout, |next| next.min(call.timeout)));
            }
        }
        self.waiting.retain(|call| call.timeout > silence || call.outlasts_outage());
        let Some(next) = next else {
            self.silence = Duration::ZERO;
            return Err(failure.unwrap_or_else(|| Failure::silence(silence)));
        };
        self.shortest_timeout = next;
        Ok(())
    }
}
