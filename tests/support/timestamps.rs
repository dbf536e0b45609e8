//! Sliding windows, calendar windows and no limit, against a plain list of every take.

use atomic_limiter::{Calendar, Denied, Quota, Status};
use fastrand::Rng;
use jiff::civil::{Date, Weekday};
use jiff::{Timestamp, ToSpan, tz::TimeZone};
use std::time::Duration;

/// A limiter with one bucket under test.
pub trait Subject {
    /// Its retry times are rounded up to this.
    const RESOLUTION: Duration = Duration::from_micros(1);

    async fn advance(&mut self, by: Duration);
    async fn take(&mut self, n: u64) -> Answer;
}

#[derive(Debug)]
pub struct Answer {
    pub passed: bool,
    pub remaining: u64,
    pub retry_after: Option<Duration>,
}

impl From<Result<Status, Denied>> for Answer {
    fn from(answer: Result<Status, Denied>) -> Self {
        Self {
            passed: answer.is_ok(),
            remaining: answer.map_or_else(|it| it.remaining(), |it| it.remaining()),
            retry_after: answer.err().and_then(|it| it.retry_after()),
        }
    }
}

pub const CALENDARS: [Calendar; 5] =
    [Calendar::Hour, Calendar::Day, Calendar::Week, Calendar::Month, Calendar::Year];

/// A quota, and the time since 1970 at which to start.
pub fn random_case(rng: &mut Rng) -> (Quota, Duration) {
    let count = 1 + (rng.u64(..1 << 20) >> rng.u32(..20));
    let period = Duration::from_millis(1 + (rng.u64(..1 << 28) >> rng.u32(..28)));
    let quota = match rng.u8(..12) {
        0 => Quota::unlimited(),
        1..6 => Quota::per_calendar(count, rng.choice(CALENDARS).unwrap()),
        _ => Quota::per_period(count, period).sliding_window(),
    };
    (quota, Duration::from_micros(rng.u64(1 << 45..2_000_000_000_000_000)))
}

/// The start and the end of the window that holds a time since 1970, by `jiff`.
pub fn window_at(unit: Calendar, time: Duration) -> [Duration; 2] {
    let time = (Timestamp::UNIX_EPOCH + time).to_zoned(TimeZone::UTC).datetime();
    let midnight = |date: Date| date.at(0, 0, 0, 0);
    let (start, length) = match unit {
        Calendar::Hour => (time.date().at(time.hour(), 0, 0, 0), 1.hour()),
        Calendar::Day => (time.start_of_day(), 1.day()),
        Calendar::Week => {
            (midnight(time.date()) - time.weekday().since(Weekday::Monday).days(), 1.week())
        }
        Calendar::Month => (midnight(time.date().first_of_month()), 1.month()),
        Calendar::Year => (midnight(time.date().first_of_year()), 1.year()),
    };
    [start, start + length].map(|edge| {
        let seconds = edge.to_zoned(TimeZone::UTC).unwrap().timestamp().as_second();
        Duration::from_secs(seconds.max(0) as u64)
    })
}

/// Runs random takes on `subject`, which starts full at the time `now`.
pub async fn check<S: Subject>(mut subject: S, (quota, mut now): (Quota, Duration), rng: &mut Rng) {
    let (limit, period) = (quota.burst_size(), quota.period().unwrap_or(Duration::from_secs(1)));
    let mut takes: Vec<(Duration, u64)> = Vec::new();
    let mut take = async |subject: &mut S, now: Duration, n| {
        let used_since =
            |start| takes.iter().filter(|it| it.0 >= start).map(|it| it.1).sum::<u64>();
        let [least, most] = match quota.calendar() {
            _ if quota.is_unlimited() => [u64::MAX; 2],
            Some(unit) => [limit - used_since(window_at(unit, now)[0]); 2],
            None => [now - period * 21 / 20 + Duration::from_nanos(1), now - period]
                .map(|start| limit.saturating_sub(used_since(start))),
        };
        let answer = subject.take(n).await;
        let taken = if answer.passed && !quota.is_unlimited() { n } else { 0 };
        let had = answer.remaining + taken;
        assert!(
            (least..=most).contains(&had) && answer.passed == (n <= had),
            "{quota} at {now:?}: a take of {n} from {least} to {most} gave {answer:?}"
        );
        assert_eq!(answer.retry_after.is_some(), !answer.passed && n <= limit, "{quota}");
        takes.push((now, taken));
        answer
    };
    for _ in 0..40 {
        let pause = Duration::from_micros(rng.u64(..=period.as_micros() as u64) >> rng.u32(..6));
        subject.advance(pause).await;
        now += pause;
        let n = 1 + (rng.u64(..=limit.min(1 << 50)) >> rng.u32(..4));
        let retry_after = take(&mut subject, now, n).await.retry_after;
        if let Some(wait) = retry_after.filter(|_| rng.bool()) {
            for (pause, passes) in [(wait - S::RESOLUTION, false), (S::RESOLUTION, true)] {
                subject.advance(pause).await;
                now += pause;
                assert_eq!(take(&mut subject, now, n).await.passed, passes, "{quota} at {now:?}");
            }
        }
    }
}
