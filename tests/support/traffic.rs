//! Clients and a backend, on a manual clock.

use atomic_limiter::{Clock, Priority};
use std::collections::VecDeque;
use std::time::Duration;

pub const TICK: f64 = 0.002;

/// What ends a request that has passed, once the backend has answered it.
pub type Finish = Box<dyn FnOnce()>;

#[derive(Clone, Copy)]
pub struct Client {
    pub rate: f64,
    pub priority: Priority,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub sent: f64,
    pub passed: f64,
    pub answered: f64,
    /// Those that were answered within a second.
    pub in_time: f64,
}

pub struct Traffic<F> {
    clock: Clock,
    /// It is given a client's number and class.
    call: F,
    random: fastrand::Rng,
    now: f64,
    next: Vec<f64>,
    backlog: VecDeque<(usize, f64, Option<Finish>)>,
    /// The backend's least latency, in seconds.
    pub base_latency: f64,
    /// After so many seconds a client drops its request. The backend still works on it.
    pub timeout: f64,
    /// Whether clients come at even times, and so often all at once. Otherwise they come at random.
    pub is_even: bool,
}

pub fn clients(count: usize, rate: f64) -> Vec<Client> {
    vec![Client { rate, priority: Priority::Normal }; count]
}

pub fn sum(tallies: &[Tally]) -> Tally {
    tallies.iter().fold(Tally::default(), |sum, it| Tally {
        sent: sum.sent + it.sent,
        passed: sum.passed + it.passed,
        answered: sum.answered + it.answered,
        in_time: sum.in_time + it.in_time,
    })
}

impl<F: FnMut(usize, Priority) -> Option<Finish>> Traffic<F> {
    pub fn new(clock: &Clock, call: F) -> Self {
        Self {
            clock: clock.clone(),
            call,
            random: fastrand::Rng::with_seed(26),
            now: 0.0,
            next: Vec::new(),
            backlog: VecDeque::new(),
            base_latency: 0.01,
            timeout: f64::MAX,
            is_even: false,
        }
    }

    /// The backend answers so many a second, in order. In each tick the last client goes first.
    pub fn run(&mut self, seconds: f64, capacity: f64, clients: &[Client]) -> Vec<Tally> {
        let mut tallies = vec![Tally::default(); clients.len()];
        self.next.resize(clients.len(), self.now);
        let mut credit = 0.0_f64;
        for _ in 0..(seconds / TICK) as u64 {
            self.clock.advance(Duration::from_secs_f64(TICK));
            self.now += TICK;
            for (number, client) in clients.iter().enumerate().rev() {
                while self.next[number] < self.now {
                    let gap = if self.is_even { 1.0 } else { -(1.0 - self.random.f64()).ln() };
                    self.next[number] += gap / client.rate;
                    tallies[number].sent += 1.0;
                    if let Some(finish) = (self.call)(number, client.priority) {
                        tallies[number].passed += 1.0;
                        self.backlog.push_back((number, self.now, Some(finish)));
                    }
                }
            }
            let given_up = self.backlog.partition_point(|it| self.now - it.1 > self.timeout);
            self.backlog.range_mut(..given_up).rev().map_while(|it| it.2.take()).for_each(drop);
            credit = credit.min(1.0) + capacity * TICK;
            while credit >= 1.0
                && self.backlog.front().is_some_and(|it| self.now - it.1 >= self.base_latency)
            {
                let (number, came, finish) = self.backlog.pop_front().unwrap();
                credit -= 1.0;
                let Some(finish) = finish else { continue };
                finish();
                if let Some(tally) = tallies.get_mut(number) {
                    tally.answered += 1.0;
                    tally.in_time += f64::from(self.now - came <= 1.0);
                }
            }
        }
        tallies
    }
}
