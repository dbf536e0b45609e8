//! Async waits: by hand on the manual clock, and under tokio's paused time.

use crate::{drain, manual, ms, quota};
use atomic_limiter::{Clock, Denied, RateLimiter, Status};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake};
use std::time::Duration;
use tokio::time::{Instant, sleep};

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

/// A wait that is polled only after it has been woken, as an executor would.
pub struct Task<'a> {
    future: Pin<Box<dyn Future<Output = Result<Status, Denied>> + Send + 'a>>,
    woken: Arc<Woken>,
}

impl<'a> Task<'a> {
    pub fn new(future: impl Future<Output = Result<Status, Denied>> + Send + 'a) -> Self {
        Self { future: Box::pin(future), woken: Arc::new(Woken(true.into())) }
    }

    pub fn is_woken(&self) -> bool {
        self.woken.0.load(SeqCst)
    }

    /// Polls it once, which must leave it waiting.
    pub fn queue(future: impl Future<Output = Result<Status, Denied>> + Send + 'a) -> Self {
        let mut task = Self::new(future);
        assert_eq!(task.answer(), None);
        task
    }

    /// `None` while it waits, and then whether it got its tokens.
    pub fn answer(&mut self) -> Option<bool> {
        while self.woken.0.swap(false, SeqCst) {
            if let Poll::Ready(answer) =
                self.future.as_mut().poll(&mut Context::from_waker(&self.woken.clone().into()))
            {
                return Some(answer.is_ok());
            }
        }
        None
    }

    /// Checks that the tokens come after just this long.
    pub fn ends_in(mut self, clock: &Clock, wait: Duration) {
        assert_eq!(self.answer(), None);
        clock.advance(wait - Duration::from_nanos(2));
        assert_eq!(self.answer(), None);
        clock.advance(Duration::from_nanos(2));
        assert_eq!(self.answer(), Some(true));
    }
}

fn empty(text: &str) -> (RateLimiter, Clock) {
    let (limiter, clock) = manual(text);
    (limiter.starting_with(0), clock)
}

fn paused(text: &str) -> Arc<RateLimiter> {
    Arc::new(RateLimiter::with_clock(quota(text), Clock::tokio()))
}

/// Spawns a task for each list of takes, and gives the millisecond at which each one ends.
async fn finish_times(
    limiter: &Arc<RateLimiter>,
    tasks: impl IntoIterator<Item = Vec<u64>>,
) -> Vec<u128> {
    let start = Instant::now();
    let spawn = |takes: Vec<u64>| {
        let limiter = limiter.clone();
        tokio::spawn(async move {
            for n in takes {
                limiter.acquire(n).await.unwrap();
            }
            start.elapsed().as_millis()
        })
    };
    futures_util::future::try_join_all(tasks.into_iter().map(spawn)).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn waiters_are_served_in_order_whatever_their_size() {
    assert_eq!(
        finish_times(&paused("1/s"), vec![vec![1]; 6]).await,
        [0, 1000, 2000, 3000, 4000, 5000]
    );
    assert_eq!(
        finish_times(&paused("10/s"), [10, 10, 1, 5, 1].map(|n| vec![n])).await,
        [0, 1000, 1100, 1600, 1700]
    );
}

#[tokio::test(start_paused = true)]
async fn a_pause_is_credited_once() {
    let limiter = paused("1/s burst 2");
    limiter.try_acquire(1).unwrap();
    sleep(ms(2_000)).await;
    assert_eq!(finish_times(&limiter, vec![vec![1]; 5]).await, [0, 0, 1000, 2000, 3000]);
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_waiters_gets_the_whole_rate() {
    let limiter = paused("100/s burst 10");
    limiter.try_acquire(10).unwrap();
    assert_eq!(
        finish_times(&limiter, vec![vec![1; 10]; 100]).await.into_iter().max(),
        Some(10_000)
    );
}

#[tokio::test(start_paused = true)]
async fn millisecond_timers_do_not_cap_the_rate() {
    assert_eq!(
        finish_times(&paused("5000/s burst 1"), vec![vec![1]; 5_001]).await.pop(),
        Some(1_000)
    );
    assert_eq!(finish_times(&paused("5000/s burst 1"), [vec![1; 5_001]]).await, [1_000]);
}

#[tokio::test(start_paused = true)]
async fn waiters_never_put_more_than_the_burst_in_a_window() {
    let limiter = paused("10/s fixed window");
    assert_eq!(
        finish_times(&limiter, [7, 5, 5, 1, 10].map(|n| vec![n])).await,
        [0, 1000, 1000, 2000, 3000]
    );
    assert_eq!(
        finish_times(&paused("3/s burst 10 fixed window"), [10, 10, 1].map(|n| vec![n])).await,
        [0, 4000, 5000]
    );
}

#[test]
fn a_stalled_executor_releases_five_milliseconds_of_waiters_together() {
    let (limiter, clock) = empty("1000/s burst 1");
    let mut tasks: Vec<_> = (0..20).map(|_| Task::queue(limiter.acquire(1))).collect();
    clock.advance(ms(1_000));
    let released = tasks.iter_mut().filter_map(Task::answer).count();
    assert_eq!(released, 1 + 5, "the burst, and 5 ms of the rate");
}

#[test]
fn an_idle_limiter_gives_waiters_no_head_start() {
    let (limiter, clock) = manual("5000/s burst 1");
    clock.advance(ms(1_000));
    limiter.acquire_blocking(1).unwrap();
    Task::queue(limiter.acquire(1)).ends_in(&clock, Duration::from_micros(200));
}

#[test]
fn a_cancelled_waiter_frees_those_behind_it() {
    let (limiter, clock) = empty("1/s burst 5");
    let [first, second, third] = [5, 3, 1].map(|n| Task::queue(limiter.acquire(n)));
    clock.advance(ms(200));
    drop((second, first));
    third.ends_in(&clock, ms(800));
}

#[test]
fn cancelled_waiters_give_back_exactly_what_they_held() {
    let (limiter, clock) = empty("60/s burst 1");
    drop([(); 3].map(|()| Task::queue(limiter.acquire(1))));
    clock.advance(Duration::from_micros(16_700));
    assert_eq!(drain(|| limiter.try_acquire(1).is_ok()), 1);
}

#[test]
fn cancelling_after_the_tokens_came_neither_costs_nor_mints() {
    for (text, pause, rival, left) in [
        ("1/s burst 10", 6_500, 0, 6),
        ("1/s burst 10", 60_000, 10, 0),
        ("10/s fixed window", 1_000, 5, 5),
    ] {
        let (limiter, clock) = manual(text);
        let limiter = limiter.starting_with(if text.contains("window") { 3 } else { 0 });
        let waiter = Task::queue(limiter.acquire(5));
        clock.advance(ms(pause));
        limiter.try_acquire(rival).unwrap();
        drop(waiter);
        assert_eq!(limiter.status().remaining(), left, "{text} after {pause} ms");
    }
}

#[test]
fn other_takers_cannot_have_what_the_first_in_line_is_saving() {
    let (limiter, clock) = empty("1/s burst 5");
    let waiter = Task::queue(limiter.acquire(5));
    clock.advance(ms(4_000));
    assert_eq!(limiter.try_acquire(1).unwrap_err().retry_after(), Some(ms(2_000)));
    limiter.set_quota(quota("2/s burst 5"));
    assert!(limiter.try_acquire(1).is_err());
    waiter.ends_in(&clock, ms(500));
}

#[test]
fn a_refund_or_reset_shortens_the_wait() {
    let (limiter, clock) = empty("1/s burst 5");
    let [first, mut second] = [3, 5].map(|n| Task::queue(limiter.acquire(n)));
    limiter.refund(2);
    first.ends_in(&clock, ms(1_000));
    assert_eq!(second.answer(), None);
    limiter.reset();
    assert_eq!(second.answer(), Some(true));
    assert_eq!(limiter.status().remaining(), 0);
}

#[test]
fn a_waiter_waits_out_debt_too() {
    let (limiter, clock) = manual("10/s");
    limiter.charge(20);
    Task::queue(limiter.acquire(10)).ends_in(&clock, ms(2_000));
}

#[test]
fn after_a_change_waiters_go_on_or_are_refused_for_good() {
    let (limiter, clock) = empty("1/s burst 100");
    let [mut first, mut second, mut third] = [100, 2, 50].map(|n| Task::queue(limiter.acquire(n)));
    clock.advance(ms(1_000));
    limiter.set_quota(quota("10/s"));
    assert_eq!([third.answer(), first.answer(), second.answer()], [Some(false), Some(false), None]);
    second.ends_in(&clock, ms(100));

    let mut tasks = [1, 1].map(|n| Task::queue(limiter.acquire(n)));
    limiter.set_quota(quota("10 total"));
    assert_eq!(tasks.each_mut().map(Task::answer), [Some(false); 2]);
}

#[test]
fn a_waiter_that_has_not_passed_is_judged_by_the_new_quota_and_has_cost_nothing() {
    let (limiter, clock) = empty("1/s burst 5");
    let mut waiter = Task::queue(limiter.acquire(5));
    clock.advance(ms(6_000));
    limiter.set_quota(quota("2 total"));
    assert_eq!((waiter.answer(), limiter.status().remaining()), (Some(false), 2));
}

#[test]
fn a_deadline_counts_those_ahead() {
    let (limiter, clock) = empty("1/s burst 5");
    let mut ahead = [2, 3].map(|n| Task::queue(limiter.acquire(n)));
    assert_eq!(
        limiter.acquire_blocking_timeout(1, ms(5_999)).unwrap_err().retry_after(),
        Some(ms(6_000))
    );
    let last = Task::queue(limiter.acquire_timeout(1, ms(6_000)));
    for (task, wait) in ahead.iter_mut().zip([2_000, 3_000]) {
        assert_eq!(task.answer(), None);
        clock.advance(ms(wait));
        assert_eq!(task.answer(), Some(true));
    }
    last.ends_in(&clock, ms(1_000));
}

#[test]
fn a_deadline_holds_when_the_quota_slows_down() {
    let (limiter, clock) = empty("1/s");
    let _first = Task::queue(limiter.acquire(1));
    let mut second = Task::queue(limiter.acquire_timeout(1, ms(2_000)));
    limiter.set_quota(quota("1/h"));
    clock.advance(ms(2_001));
    assert_eq!(second.answer(), Some(false));
}

#[test]
fn a_total_sets_nothing_aside_for_a_waiter_that_it_cannot_serve() {
    let limiter = manual("1/s burst 5").0.starting_with(3);
    let _waiter = Task::queue(limiter.acquire(5));
    limiter.set_quota(quota("5 total"));
    assert_eq!(limiter.status().remaining(), 3);
}
