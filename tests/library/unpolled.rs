//! Waiters that are polled late, never, or dropped. None of them may hold up the others.

use crate::tasks::Task;
use crate::{manual, ms, quota};
use atomic_limiter::{Clock, Denied, Quota, RateLimiter, Status};
use fastrand::Rng;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

type Acquire<'a> = Pin<Box<dyn Future<Output = Result<Status, Denied>> + Send + 'a>>;

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Prompt,
    /// Polled this many milliseconds after it is woken.
    Late(u64),
    Never,
    /// Prompt, but dropped at this time.
    Dropped(u64),
}

struct Waiter<'a> {
    task: Option<Task<'a>>,
    n: u64,
    manner: Manner,
    woken_at: Option<u64>,
    /// When it must have ended, if it is prompt.
    limit: u64,
    ended: Option<u64>,
}

/// A millisecond at a time, so that is also the timer's resolution.
fn simulate<'a>(
    seed: u64,
    quota: Quota,
    clock: &Clock,
    acquire: impl Fn(u64) -> Acquire<'a>,
    take_up_to: impl Fn(u64) -> u64,
) {
    let mut rng = Rng::with_seed(seed);
    let (burst, count) = (quota.burst_size(), quota.count());
    let period = quota.period().unwrap().as_millis() as u64;
    let refill_time = |n: u64| match quota.is_fixed_window() {
        true => n.div_ceil(count) * period,
        false => (n * period).div_ceil(count),
    };
    let has_rivals = seed % 4 == 3;
    let (mut waiters, mut passes) = (Vec::<Waiter>::new(), Vec::new());
    for now in 0.. {
        let mut passed = poll_all_due(&mut waiters, now, &mut rng);
        for _ in 0..if now < 200 && rng.u8(..10) == 0 { rng.u8(1..6) } else { 0 } {
            let n = (rng.u64(..=burst) >> rng.u32(..4)).max(1);
            let manner = match rng.u8(..8) {
                0 => Manner::Late(rng.u64(1..80)),
                1 => Manner::Never,
                2 => Manner::Dropped(now + rng.u64(..300)),
                _ => Manner::Prompt,
            };
            // Rivals can have what refills between two turns, which is up to the leeway and a tick.
            let turn = |n| refill_time(n) + if has_rivals { 7 } else { 0 };
            // A late waiter can miss a turn, come back and have another.
            let turns = |manner| if matches!(manner, Manner::Late(_)) { 3 } else { 1 };
            // It can also pass in debt, which is then ahead of those who come next.
            let left_debt = |it: &Waiter| {
                turns(it.manner) > 1 && it.ended.is_some_and(|at| now < at + turn(it.n))
            };
            let ahead = waiters.iter().filter(|it| it.task.is_some() || left_debt(it));
            let ahead = ahead.map(|it| turn(it.n) * turns(it.manner));
            let limit = now + ahead.sum::<u64>() + turn(n) + 7;
            let task = Some(Task::new(acquire(n)));
            waiters.push(Waiter { task, n, manner, woken_at: None, limit, ended: None });
            passed += waiters.last_mut().unwrap().poll(now);
        }
        passed += poll_all_due(&mut waiters, now, &mut rng);
        passes.push(passed + if has_rivals { take_up_to(burst) } else { 0 });
        let waiting =
            || waiters.iter().filter(|it| it.task.is_some() && it.manner != Manner::Never);
        let overdue = waiting().find(|it| it.manner == Manner::Prompt && now >= it.limit);
        assert!(overdue.is_none(), "seed {seed}: a prompt waiter is overdue at {now} ms");
        assert!(now < 60_000, "seed {seed}: a late waiter is starved");
        if now > 200 && waiting().count() == 0 {
            break;
        }
        clock.advance(ms(1));
    }

    let prompt = waiters.iter().filter(|it| it.manner == Manner::Prompt);
    assert!(prompt.map(|it| it.ended).is_sorted(), "seed {seed}: out of order");

    // In any stretch: the burst and the rate, and on top only one take and 5 ms of the rate.
    let one_take = waiters.iter().map(|it| it.n).max().unwrap_or(0);
    let (mut used, extra) = (0, if quota.is_fixed_window() { 0 } else { 5 * count });
    for (now, passed) in (0..).zip(passes) {
        let opens = if now % period == 0 { count * period } else { 0 };
        used = u64::saturating_sub(used, if quota.is_fixed_window() { opens } else { count });
        used += passed * period;
        assert!(used <= (burst + one_take) * period + extra, "seed {seed}: too many at {now} ms");
    }
}

/// Polls in random order until nobody is due. Gives the tokens that passed.
fn poll_all_due(waiters: &mut [Waiter], now: u64, rng: &mut Rng) -> u64 {
    let mut passed = 0;
    loop {
        let mut due: Vec<_> =
            waiters.iter_mut().filter_map(|it| it.is_due(now).then_some(it)).collect();
        if due.is_empty() {
            return passed;
        }
        rng.shuffle(&mut due);
        // One that comes back has kept its place. In the middle of a round it could take the tokens
        // of one waiter after the next has passed, so these go first.
        due.sort_by_key(|waiter| !matches!(waiter.manner, Manner::Late(_)));
        passed += due.into_iter().map(|waiter| waiter.poll(now)).sum::<u64>();
    }
}

impl Waiter<'_> {
    fn is_due(&mut self, now: u64) -> bool {
        let Some(task) = &self.task else { return false };
        self.woken_at = self.woken_at.or(task.is_woken().then_some(now));
        match self.manner {
            Manner::Prompt => task.is_woken(),
            Manner::Late(by) => self.woken_at.is_some_and(|at| now >= at + by),
            Manner::Never => false,
            Manner::Dropped(at) => task.is_woken() || now >= at,
        }
    }

    /// Gives the tokens that it got.
    fn poll(&mut self, now: u64) -> u64 {
        self.woken_at = None;
        let answer = self.task.as_mut().unwrap().answer();
        assert_ne!(answer, Some(false));
        self.ended = answer.map(|_| now);
        if answer.is_some() || matches!(self.manner, Manner::Dropped(at) if now >= at) {
            self.task = None;
        }
        answer.map_or(0, |_| self.n)
    }
}

#[test]
fn whatever_the_others_do_polled_waiters_end_on_time_in_order_and_within_the_bound() {
    for seed in 0..crate::seeds(300) {
        let (mut rng, clock) = (Rng::with_seed(!seed), Clock::manual());
        let burst = rng.u64(1..=40);
        let quota = match seed % 5 {
            0 => Quota::per_period(rng.u64(burst.div_ceil(3)..=burst), ms(20)).fixed_window(),
            _ => Quota::per_second(rng.u64(200..=5_000)),
        };
        let quota = quota.burst(burst);
        #[cfg(feature = "keyed")]
        if seed % 3 == 0 {
            let keys = atomic_limiter::KeyedLimiter::with_clock(quota, clock.clone());
            let key = keys.key(&0);
            let acquire = |n| Box::pin(key.acquire(n)) as _;
            simulate(seed, quota, &clock, acquire, |n| key.acquire_up_to(n));
            continue;
        }
        let limiter = RateLimiter::with_clock(quota, clock.clone());
        let acquire = |n| Box::pin(limiter.acquire(n)) as _;
        simulate(seed, quota, &clock, acquire, |n| limiter.acquire_up_to(n));
    }
}

fn empty(text: &str) -> (RateLimiter, Clock) {
    let (limiter, clock) = manual(text);
    (limiter.starting_with(0), clock)
}

#[test]
fn a_deadline_behind_waiters_that_are_never_polled_is_met() {
    let (limiter, clock) = empty("1000/s");
    let _never = [1000, 1000, 500].map(|n| Task::queue(limiter.acquire(n)));
    let mut waiter = Task::queue(limiter.acquire_timeout(1, ms(2_501)));
    clock.advance(ms(2_501));
    assert_eq!(waiter.answer(), Some(true));
    clock.advance(ms(4));
    assert!(
        limiter.acquire_blocking_timeout(1_000, Duration::ZERO).is_ok(),
        "they are passed over"
    );
}

#[test]
fn all_whose_tokens_are_there_pass_in_any_order() {
    let (limiter, clock) = empty("1000/s burst 100");
    let mut tasks: Vec<_> = (0..10).map(|_| Task::queue(limiter.acquire(1))).collect();
    clock.advance(ms(4));
    let passed: Vec<_> = tasks.iter_mut().rev().map(|task| task.answer().is_some()).collect();
    assert_eq!(passed, [&[false; 6][..], &[true; 4]].concat());
}

#[test]
fn a_waiter_that_comes_back_has_kept_its_place() {
    let (limiter, clock) = empty("1/s burst 5");
    let [_never, back, mut third, fourth] = [1, 2, 1, 2].map(|n| Task::queue(limiter.acquire(n)));
    clock.advance(ms(3_500));
    assert_eq!(third.answer(), Some(true), "the first two are passed over");
    limiter.charge(2);
    back.ends_in(&clock, ms(1_500));
    fourth.ends_in(&clock, ms(2_000));
}

#[test]
fn a_large_take_that_is_always_late_passes_beside_rivals_and_a_dead_waiter() {
    let (limiter, clock) = empty("1000/s burst 50");
    let _dead = Task::queue(limiter.acquire(50));
    let mut late = Task::queue(limiter.acquire(50));
    let ended = (1..=2_000).find(|now| {
        clock.advance(ms(1));
        let _ = (limiter.acquire_up_to(50), limiter.acquire_blocking_timeout(1, Duration::ZERO));
        now % 100 == 0 && late.answer().is_some()
    });
    assert!(ended.is_some_and(|ended| ended <= 400), "{ended:?}");
}

#[test]
fn late_waiters_save_up_only_one_take() {
    let (limiter, clock) = empty("10/s");
    let mut tasks = [10; 5].map(|n| Task::queue(limiter.acquire(n)));
    clock.advance(ms(1_500));
    assert_eq!(tasks[1].answer(), None);
    clock.advance(ms(60_000));
    assert_eq!(tasks.iter_mut().filter_map(Task::answer).count(), 2);
}

#[test]
fn a_refund_reaches_a_waiter_behind_those_that_are_never_polled() {
    let (limiter, clock) = empty("1/s burst 100");
    let _never = [10, 10].map(|n| Task::queue(limiter.acquire(n)));
    let mut waiter = Task::queue(limiter.acquire(10));
    limiter.refund(29);
    assert_eq!(waiter.answer(), None);
    clock.advance(ms(1_000));
    assert_eq!(waiter.answer(), Some(true));
}

#[test]
fn cancelling_a_crowd_one_by_one_wakes_each_waiter_only_a_few_times() {
    let (limiter, _) = empty("1/s");
    let mut tasks: Vec<_> = (0..2_000).map(|_| Task::queue(limiter.acquire(1))).collect();
    tasks.reverse();
    let mut wakes = 0;
    while !tasks.is_empty() {
        drop(tasks.pop());
        for task in tasks.iter_mut().filter(|task| task.is_woken()) {
            assert_eq!(task.answer(), None);
            wakes += 1;
        }
    }
    assert!(wakes < 2_000 * 25, "{wakes} wakes");
    assert_eq!(limiter.status().reset_after(), Some(ms(1_000)));
}

/// Each round of the runtime takes 40 ms, so each waiter is polled that late.
#[test]
fn a_busy_runtime_gets_the_whole_quota() {
    let (limiter, clock) = manual("2000/s burst 200");
    let (mut tasks, mut rng) = (Vec::new(), Rng::with_seed(0));
    for arrivals in [300].into_iter().chain([40; 50]) {
        tasks.extend((0..arrivals).map(|_| Task::new(limiter.acquire(1))));
        tasks.retain_mut(|task| task.answer().is_none());
        rng.shuffle(&mut tasks);
        clock.advance(ms(40));
    }
    assert_eq!(tasks.len(), 0);
}

#[tokio::test]
async fn a_loop_of_waits_that_pass_at_once_lets_other_tasks_run() {
    let limiter = manual("1_000_000 total").0;
    let other = tokio::spawn(async {});
    while !other.is_finished() {
        limiter.acquire(1).await.unwrap();
    }
    assert!(limiter.status().remaining() > 999_000);
}

#[tokio::test]
async fn a_thread_that_blocks_the_runtime_gets_past_that_runtimes_waiters() {
    let limiter = Arc::new(RateLimiter::new(quota("100/s burst 1")).starting_with(0));
    let tasks = [(); 3].map(|()| {
        let limiter = limiter.clone();
        tokio::spawn(async move { limiter.acquire(1).await })
    });
    tokio::task::yield_now().await;
    assert!(limiter.acquire_blocking_timeout(1, ms(20_000)).is_ok());
    for task in tasks {
        assert!(task.await.unwrap().is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_yields_keeps_its_place() {
    for text in ["10/s burst 1", "10/s burst 300"] {
        let (limiter, start) =
            (RateLimiter::with_clock(quota(text), Clock::tokio()), Instant::now());
        let wait = async |_| limiter.acquire(1).await.map(|_| start.elapsed()).unwrap();
        assert!(futures_util::future::join_all((0..1_000).map(wait)).await.is_sorted(), "{text}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn waits_under_a_nested_executor_end_after_tokios_budget_is_spent() {
    let limiter = RateLimiter::new(quota("1000/s burst 200"));
    let task = tokio::spawn(async move {
        for _ in 0..400 {
            let mut task = Task::new(limiter.acquire(1));
            let mut polls = (0..100_000).inspect(|_| std::thread::sleep(Duration::from_micros(50)));
            assert!(polls.any(|_| task.answer().is_some()));
        }
    });
    task.await.unwrap();
}

#[test]
fn frequent_changes_of_rate_wake_each_waiter_only_a_few_times_and_none_late() {
    let (limiter, clock) = empty("1000/s burst 1");
    let mut tasks: Vec<_> = (0..2_000).map(|_| Task::queue(limiter.acquire(1))).collect();
    let (mut wakes, mut refilled) = (0, 0);
    for rate in (1_000..).step_by(10) {
        limiter.set_quota(Quota::per_second(rate).burst(10));
        for step in [0, 1] {
            clock.advance(ms(step));
            wakes += tasks.iter().filter(|task| task.is_woken()).count();
            tasks.retain_mut(|task| task.answer().is_none());
        }
        refilled += rate;
        assert!(tasks.len() as u64 <= 2_000u64.saturating_sub(refilled / 1_000), "at {rate}/s");
        if tasks.is_empty() {
            break;
        }
    }
    assert!(wakes < 2_000 * 20, "{wakes} wakes");
}

#[test]
fn frequent_changes_do_not_let_a_waiter_that_is_never_polled_keep_the_turn() {
    let (limiter, clock) = empty("100/s burst 10");
    let first = Task::queue(limiter.acquire(1));
    let _never = Task::queue(limiter.acquire(10));
    let mut waiter = Task::queue(limiter.acquire(1));
    limiter.reset();
    drop(first);
    let ended = (1..100).find(|now| {
        limiter.set_quota(Quota::per_second(100 + now % 2).burst(10));
        clock.advance(ms(1));
        waiter.answer().is_some()
    });
    assert!(ended.is_some_and(|ended| ended <= 10), "{ended:?}");
}
