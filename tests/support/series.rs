//! Seeded series of operations, which every kind of limiter must answer as the model does.

#[path = "model.rs"]
mod model;

use atomic_limiter::{Calendar, Quota, Status};
use fastrand::Rng;
use model::{Bill, Bucket, DAY, NEVER, Plan, SECOND, Shape};
use std::time::Duration;

/// The date at which each series starts. It is an edge of every fixed window, whether that counts from 1970 or
/// from the limiter's creation.
pub const START: Duration = Duration::from_secs(2_975 * 7 * 86_400);

#[derive(Clone, Copy, Debug)]
#[allow(dead_code, reason = "each subject has only some of them")]
pub enum Call {
    Take(u64),
    TakeUpTo(u64),
    Charge(u64),
    Refund(u64),
    Pause(Duration),
    Reset,
    /// A request with this estimate, which stays in flight if it passes.
    Begin(u64),
    /// These two are for the request at this place among those in flight.
    Settle(usize, u64),
    End {
        request: usize,
        fails: bool,
    },
}

/// The calls that a subject gets, besides a reset.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "each test has only some of them")]
pub enum Calls {
    OfALimiter,
    Requests,
    RequestsThatNeverEnd,
}

/// One bucket of a limiter. It starts full, at [`START`].
pub trait Subject {
    /// Whether the bucket learns of a quota only at its next take.
    fn is_lazy(&self) -> bool;
    fn calls(&self) -> Calls;
    async fn set_quota(&mut self, quota: Quota);
    /// It may also sweep, or save and restore.
    async fn wait(&mut self, time: Duration);
    async fn status(&mut self) -> Status;
    /// Gives the tokens that a take or a charge got, or those left by a response's headers, or else zero.
    async fn call(&mut self, call: Call) -> u64;
}

/// How many seeds a property test tries. `SEEDS` asks for more.
pub fn seeds(usual: u64) -> u64 {
    std::env::var("SEEDS").map_or(usual, |seeds| seeds.parse().unwrap())
}

fn random_plan(rng: &mut Rng, seed: u64, tick: i128) -> Plan {
    let count = i128::from(rng.u64(1..=200) >> rng.u32(..5)).max(1);
    let burst =
        if rng.bool() { count } else { i128::from(rng.u64(1..=200) >> rng.u32(..4)).max(1) };
    let periods = if tick < DAY { [1, 7, 60] } else { [3_600, 86_400, 7 * 86_400] };
    let period = rng.choice(periods).unwrap() * SECOND;
    // A third of the series keep to one shape, where a change is most often undone.
    match if seed.is_multiple_of(3) { seed / 3 % 6 } else { rng.u64(..6) } {
        0 | 1 => Plan { shape: Shape::Steady, count, period, burst },
        2 => Plan { shape: Shape::Fixed, count: count.min(burst), period, burst },
        3 => Plan { shape: Shape::Sliding, count, period, burst: count },
        4 => Plan { shape: Shape::Total, count: 0, period: SECOND, burst: burst - 1 },
        _ => {
            let (day, period) = rng.choice([(1, DAY), (1, 31 * DAY), (31, 31 * DAY)]).unwrap();
            let shape = Shape::Calendar { day, minutes: rng.choice([0, 0, 450]).unwrap() };
            Plan { shape, count, period, burst: count }
        }
    }
}

fn quota_of(plan: Option<Plan>) -> Quota {
    let Some(Plan { shape, count, period, burst }) = plan else { return Quota::unlimited() };
    let (count, burst) = (count as u64, burst as u64);
    let rate = || Quota::per_period(count, Duration::from_micros(period as u64)).burst(burst);
    match shape {
        Shape::Steady => rate(),
        Shape::Fixed => rate().fixed_window(),
        Shape::Sliding => rate().sliding_window(),
        Shape::Total => Quota::total(burst),
        Shape::Calendar { day, minutes } => {
            let month = Quota::per_calendar(count, Calendar::Month).on_day(day as u8);
            let quota =
                if period == DAY { Quota::per_calendar(count, Calendar::Day) } else { month };
            quota.at((minutes / 60) as u8, (minutes % 60) as u8)
        }
    }
}

/// The model's side of one series.
struct Expected {
    bucket: Bucket,
    /// The quota that was last set. With none there is no limit.
    wanted: Option<Plan>,
    /// Each request in flight, its plan, and whether its handler has settled it.
    requests: Vec<(Bill, Plan, bool)>,
    is_lazy: bool,
}

impl Expected {
    /// The bucket as a take would find it.
    fn moved(&self) -> Bucket {
        let mut bucket = self.bucket.clone();
        self.wanted.into_iter().for_each(|plan| bucket.change(plan));
        bucket
    }

    fn random_call(&self, rng: &mut Rng, calls: Calls) -> Call {
        let bucket = self.moved();
        let (left, burst) = (bucket.left().max(0) as u64, bucket.plan().burst as u64);
        let n = if rng.u8(..4) == 0 {
            left + rng.u64(..2)
        } else {
            rng.u64(..=burst + 1) >> rng.u32(..4)
        };
        let request = rng.usize(..self.requests.len().max(1));
        match (rng.u8(..40), calls) {
            (0, _) => Call::Reset,
            (1, Calls::OfALimiter) => Call::Pause(Duration::from_millis(rng.u64(1..3_000))),
            (2..6, Calls::OfALimiter) => Call::Refund(n),
            (6..11, Calls::OfALimiter) => Call::Charge(n + rng.u64(..=burst) * rng.u64(..2)),
            (11..18, Calls::OfALimiter) => Call::TakeUpTo(n),
            (_, Calls::OfALimiter) => Call::Take(n),
            (_, Calls::RequestsThatNeverEnd) => Call::Begin(n.max(1)),
            // A full key that is switched off does not know which quota it had, where one bucket does.
            _ if self.wanted.is_none() && bucket.is_as_new() => Call::Reset,
            (draw, _) if draw < 18 || self.requests.is_empty() => Call::Begin(n.max(1)),
            (..33, _) => Call::Settle(request, rng.u64(..=300) >> rng.u32(..7)),
            _ => Call::End { request, fails: rng.bool() },
        }
    }

    /// It gives `None` where the answer is not known.
    fn call(&mut self, call: Call) -> Option<u64> {
        if !matches!(call, Call::Pause(_) | Call::Settle(..) | Call::End { .. }) {
            self.bucket = self.moved();
        }
        let (bucket, is_off) = (&mut self.bucket, self.wanted.is_none());
        let is_paused = bucket.now < bucket.pause_end;
        let answer = match call {
            Call::Take(_) | Call::TakeUpTo(_) | Call::Begin(_) if is_paused => 0,
            Call::Take(n) | Call::TakeUpTo(n) | Call::Charge(n) if is_off => n.into(),
            Call::Refund(_) | Call::Begin(_) if is_off => 0,
            Call::Take(n) | Call::Begin(n) if bucket.left() < n.into() => 0,
            Call::Take(n) | Call::TakeUpTo(n) => bucket.take_up_to(n.into(), 0),
            Call::Charge(n) => bucket.take_up_to(n.into(), 1),
            Call::Begin(n) => {
                self.requests.push((Bill::new(bucket, n.into()), bucket.plan(), false));
                bucket.take_up_to(n.into(), 0)
            }
            Call::Refund(n) => {
                bucket.refund(n.into(), bucket.now);
                0
            }
            Call::Pause(time) => {
                bucket.pause_end = bucket.pause_end.max(bucket.now + time.as_micros() as i128);
                0
            }
            Call::Reset => {
                *bucket = Bucket::new(bucket.plan(), bucket.now);
                0
            }
            Call::Settle(request, cost) => {
                let (bill, _, is_settled) = &mut self.requests[request];
                bucket.settle(bill, cost.into(), self.is_lazy);
                *is_settled = true;
                0
            }
            Call::End { request, fails } => {
                let (mut bill, plan, is_settled) = self.requests.remove(request);
                if !fails || is_settled {
                    return None;
                }
                bucket.settle(&mut bill, 0, self.is_lazy);
                return (!is_off && bucket.plan() == plan).then(|| bucket.left().max(0) as u64);
            }
        };
        Some(answer as u64)
    }

    fn check(&self, status: Status) -> Result<(), String> {
        let (bucket, is_paused) = (self.moved(), self.bucket.now < self.bucket.pause_end);
        let left = match self.wanted {
            _ if is_paused => 0,
            Some(_) => bucket.left().max(0) as u64,
            None => u64::MAX,
        };
        // A change in Redis keeps a fraction of a token to one part in its period's microseconds.
        let Plan { period, count, .. } = bucket.plan();
        let until_full = status.reset_after().map_or(NEVER, |time| time.as_micros() as i128);
        let slack = 3 + period / count.max(1) / 100_000;
        let is_on_time = self.wanted.is_none() || (until_full - bucket.until_full()).abs() <= slack;
        if status.remaining() == left && is_on_time {
            return Ok(());
        }
        Err(format!(
            "{status:?}, where {left} are left and it is full in {} us\n{bucket:?}",
            bucket.until_full()
        ))
    }
}

/// Runs one series on the subject that `make` gives for its first quota.
pub async fn check<S: Subject>(seed: u64, make: impl FnOnce(Quota) -> S) {
    let mut rng = Rng::with_seed(seed);
    let tick = if rng.bool() { SECOND } else { DAY };
    let plans = [(); 4].map(|()| random_plan(&mut rng, seed, tick));
    let plans = &plans[..rng.usize(2..=4)];
    let mut subject = make(quota_of(Some(plans[0])));
    let bucket = Bucket::new(plans[0], START.as_micros() as i128);
    let mut expected = Expected {
        bucket,
        wanted: Some(plans[0]),
        requests: Vec::new(),
        is_lazy: subject.is_lazy(),
    };
    let mut log = format!("seed {seed}: {}", quota_of(expected.wanted));
    for _ in 0..80 {
        match rng.u8(..10) {
            0..3 => {
                expected.wanted = rng.choice(plans).copied().filter(|_| rng.u8(..12) > 0);
                log += &format!("; to {}", quota_of(expected.wanted));
                subject.set_quota(quota_of(expected.wanted)).await;
                if !expected.is_lazy {
                    expected.bucket = expected.moved();
                }
            }
            3..5 => {
                // The odd microseconds keep a token from being due at the very instant of a call.
                let time = (rng.i128(0..20 * tick) >> rng.u32(..12)) + rng.i128(1..999);
                log += &format!("; wait {time} us");
                subject.wait(Duration::from_micros(time as u64)).await;
                expected.bucket.wait(time);
            }
            _ => {
                let call = expected.random_call(&mut rng, subject.calls());
                log += &format!("; {call:?}");
                let answer = subject.call(call).await;
                assert_eq!(
                    answer,
                    expected.call(call).unwrap_or(answer),
                    "{log}\n{:?}",
                    expected.bucket
                );
            }
        }
        if rng.bool() {
            expected.check(subject.status().await).unwrap_or_else(|wrong| panic!("{log}: {wrong}"));
        }
    }
}
