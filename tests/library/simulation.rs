//! An executor on the manual clock, which polls a task only after it has been woken.

use atomic_limiter::Clock;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

type Task<'a> = Pin<Box<dyn Future<Output = bool> + Send + 'a>>;
type Woken = Arc<Mutex<Vec<usize>>>;

struct Flag(usize, Woken);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.1.lock().unwrap().push(self.0);
    }
}

pub struct Simulation<'a> {
    clock: Clock,
    tasks: Vec<Option<(Task<'a>, Waker)>>,
    woken: Woken,
    /// When each task ended, and whether it passed.
    pub ends: Vec<Option<(Duration, bool)>>,
    pub polls: usize,
    /// Chooses the order in which the tasks that are woken together are polled.
    pub rng: fastrand::Rng,
}

impl<'a> Simulation<'a> {
    pub fn new(clock: &Clock) -> Self {
        let (tasks, woken, ends) = Default::default();
        Self {
            clock: clock.clone(),
            tasks,
            woken,
            ends,
            polls: 0,
            rng: fastrand::Rng::with_seed(0),
        }
    }

    /// Polls it for the first time.
    pub fn spawn(&mut self, task: impl Future<Output = bool> + Send + 'a) {
        let waker = Arc::new(Flag(self.tasks.len(), self.woken.clone())).into();
        self.tasks.push(Some((Box::pin(task), waker)));
        self.ends.push(None);
        self.poll(self.tasks.len() - 1);
    }

    pub fn cancel(&mut self, task: usize) {
        self.tasks[task] = None;
    }

    /// Keeps the task, and never polls it again.
    pub fn abandon(&mut self, task: usize) {
        std::mem::forget(self.tasks[task].take());
    }

    pub fn is_idle(&self) -> bool {
        self.tasks.iter().all(Option::is_none)
    }

    /// Polls until no task is awake.
    pub fn settle(&mut self) {
        for round in 0.. {
            let mut woken = std::mem::take(&mut *self.woken.lock().unwrap());
            assert!(round < 100_000, "tasks {woken:?} keep waking");
            if woken.is_empty() {
                return;
            }
            woken.sort_unstable();
            woken.dedup();
            self.rng.shuffle(&mut woken);
            woken.into_iter().for_each(|task| self.poll(task));
        }
    }

    pub fn run_for(&mut self, time: Duration, step: Duration) {
        self.run_against(time, step, || ());
    }

    /// `rival` goes first in each step.
    pub fn run_against(&mut self, time: Duration, step: Duration, mut rival: impl FnMut()) {
        self.settle();
        for _ in 0..time.as_nanos() / step.as_nanos() {
            self.clock.advance(step);
            rival();
            self.settle();
        }
    }

    /// Every task must have passed.
    pub fn finish_times(&self) -> Vec<Duration> {
        let passed = |end: &Option<(Duration, bool)>| end.filter(|(_, passed)| *passed);
        let time = |(task, end)| passed(end).unwrap_or_else(|| panic!("task {task}: {end:?}")).0;
        self.ends.iter().enumerate().map(time).collect()
    }

    fn poll(&mut self, task: usize) {
        let Some((future, waker)) = &mut self.tasks[task] else { return };
        self.polls += 1;
        if let Poll::Ready(passed) = future.as_mut().poll(&mut Context::from_waker(waker)) {
            (self.tasks[task], self.ends[task]) = (None, Some((self.clock.now(), passed)));
        }
    }
}
