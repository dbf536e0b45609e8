//! Quotas and buckets as the script has them. `docs/redis.md` has the format.

use crate::bucket::Slices;
use crate::quota::{Calendar, Edges, Quota, Shape};

/// Lua's numbers are exact to 2^53, which leaves room to add a few of these.
pub(super) const MAX_TOKENS: u64 = 1_000_000_000_000_000;

/// A total has no period, but its fraction of a token needs a denominator.
const TOTAL_PERIOD: u64 = 1_000_000_000_000;

/// The bytes of a line between its tail's time and its slices: two numbers and a quota.
const UNREAD_OF_LINE: usize = 2 * 8 + 28;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct StoredQuota {
    shape: u8,
    day: u8,
    minute: u16,
    count: u64,
    /// In microseconds.
    pub(super) period: u64,
    pub(super) burst: u64,
}

/// A bucket as the script reports it. Its past is left out, since no answer depends on that.
#[derive(Clone, Copy)]
pub(super) struct StoredBucket {
    pub(super) quota: StoredQuota,
    /// The whole tokens left. In debt it is negative.
    pub(super) left: i64,
    /// The fraction of another token, over the period.
    pub(super) fraction: u64,
    /// The microsecond on the server's clock. It is ahead of that clock while a window is held after a step back.
    pub(super) stamp: u64,
    pub(super) slices: Option<Slices>,
    /// The microsecond at which a pause ends.
    pub(super) pause_end: Option<u64>,
    /// Whether that pause is a lock-out and nothing else.
    pub(super) is_locked_out: bool,
    /// The number of its line of waiters, if it has one.
    pub(super) line: Option<u64>,
    /// The permits that all replicas hold.
    pub(super) permits: u64,
}

/// A bucket, and the same as it will be when the last of any waiters has passed.
pub(super) struct StoredValue {
    pub(super) bucket: StoredBucket,
    pub(super) tail: Option<Box<StoredBucket>>,
}

/// The bytes that are still to be read. Every number in them is little-endian.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl From<Quota> for StoredQuota {
    fn from(quota: Quota) -> Self {
        let count = quota.tokens_per_period();
        let period = quota.period_nanos() / 1_000;
        let plain = Self { shape: b'r', day: 0, minute: 0, count, period, burst: quota.burst };
        let total = Self { shape: b't', period: TOTAL_PERIOD, ..plain };
        match quota.shape {
            Shape::Unlimited => Self { shape: b'u', count: 0, burst: 0, ..total },
            _ if count == 0 => total,
            Shape::Window { .. } => Self { shape: b'f', ..plain },
            Shape::Sliding { .. } => Self { shape: b's', ..plain },
            Shape::Calendar { edges: Edges { day, minute, .. }, .. } => {
                Self { shape: b'c', day, minute, ..plain }
            }
            Shape::Steady { .. } | Shape::Total => plain,
        }
    }
}

impl StoredQuota {
    /// It is `None` if no limiter could have this quota.
    pub(super) fn to_quota(self) -> Option<Quota> {
        let Self { day, minute, count, burst, .. } = self;
        let period = self.period.checked_mul(1_000)?;
        let shape = match self.shape {
            b'r' => Shape::Steady { count, period },
            b'f' => Shape::Window { count, period },
            b's' => Shape::Sliding { count, period },
            b'c' if (1..=31).contains(&day) => {
                let unit = Calendar::ALL.into_iter().find(|unit| unit.longest() == period)?;
                Shape::Calendar { count, edges: Edges { unit, day, minute } }
            }
            b't' => Shape::Total,
            _ => return None,
        };
        Quota { shape, burst }.try_burst(burst).ok()
    }

    pub(super) fn write(self, bytes: &mut Vec<u8>) {
        bytes.extend([self.shape, self.day]);
        bytes.extend(self.minute.to_le_bytes());
        write_numbers(bytes, [self.count, self.period, self.burst]);
    }
}

pub(super) fn write_numbers<const N: usize>(bytes: &mut Vec<u8>, numbers: [u64; N]) {
    bytes.extend(numbers.map(|number| (number as f64).to_le_bytes()).as_flattened());
}

impl StoredValue {
    pub(super) fn read(mut value: Reader<'_>) -> Option<Self> {
        let [_version, shape, day] = value.array()?;
        let quota = StoredQuota {
            shape,
            day,
            minute: u16::from_le_bytes(value.array()?),
            count: value.number()? as u64,
            period: (value.number()? as u64).max(1),
            burst: value.number()? as u64,
        };
        let mut tail = None;
        let mut bucket = StoredBucket {
            quota,
            left: value.number()? as i64,
            fraction: value.number()? as u64,
            stamp: value.number()? as u64,
            slices: (shape == b's').then(Slices::default),
            pause_end: None,
            is_locked_out: false,
            line: None,
            permits: 0,
        };
        while let Some(([tag], mut field)) = value.array().zip(value.sized()) {
            match (tag, &mut bucket.slices) {
                (b'p', _) => bucket.pause_end = Some(field.number()? as u64),
                (b'l', _) => bucket.is_locked_out = field.number()? == 0.0,
                (b's', Some(slices)) => *slices = field.slices(),
                (b'w', _) => {
                    bucket.line = Some(field.number()? as u64);
                    let left = field.number()? as i64;
                    let fraction = field.number()? as u64;
                    let stamp = field.number()? as u64;
                    field.array::<UNREAD_OF_LINE>()?;
                    let slices = bucket.slices.map(|_| field.slices());
                    tail = Some(Box::new(StoredBucket { left, fraction, stamp, slices, ..bucket }));
                }
                (b'o', _) => {
                    while let Some([_holder, count, _end]) = field.numbers() {
                        bucket.permits = bucket.permits.saturating_add(count as u64);
                    }
                }
                _ => {}
            }
        }
        Some(Self { bucket, tail })
    }
}

impl Reader<'_> {
    pub(super) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    pub(super) fn number(&mut self) -> Option<f64> {
        self.array().map(f64::from_le_bytes)
    }

    fn numbers(&mut self) -> Option<[f64; 3]> {
        Some([self.number()?, self.number()?, self.number()?])
    }

    fn slices(&mut self) -> Slices {
        std::array::from_fn(|_| (self.number().unwrap_or(0.0) as u64).min(3 * MAX_TOKENS))
    }

    /// Bytes that come after their length.
    pub(super) fn sized(&mut self) -> Option<Self> {
        let length = u16::from_le_bytes(self.array()?);
        let (bytes, rest) = self.0.split_at_checked(length.into())?;
        self.0 = rest;
        Some(Self(bytes))
    }
}
