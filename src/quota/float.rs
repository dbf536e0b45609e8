//! A quota from a rate that is a floating-point number.

use super::error::{Kind, QuotaError};
use super::period::SECOND;
use super::{Form, MAX_PERIOD, Quota};

impl Quota {
    /// `rate` tokens a second, with a burst of that number rounded up. A rate of zero admits nothing, and an
    /// infinite one is no limit.
    ///
    /// A short decimal gives the same quota as its text does. Any other rate is kept to a part in 10<sup>9</sup>.
    ///
    /// ```
    /// # use atomic_limiter::Quota;
    /// assert_eq!(Quota::per_second_f64(2.5), "2.5/s".parse());
    /// assert_eq!(Quota::per_second_f64(1.0 / 60.0), Ok(Quota::per_minute(1)));
    /// assert!(Quota::per_second_f64(f64::NAN).is_err());
    /// ```
    ///
    /// # Errors
    /// If the rate is negative, is not a number, or is past the [range](Quota#range).
    pub fn per_second_f64(rate: f64) -> Result<Self, QuotaError> {
        if rate == f64::INFINITY {
            return Ok(Self::unlimited());
        }
        if rate != 0.0 && !(SECOND as f64 / MAX_PERIOD as f64..=1e11).contains(&rate) {
            let cause = format!(
                "a rate must be zero, or from one in 366 days to 1e11 a second, not {rate:?}"
            );
            return Err(QuotaError(Kind::Unreadable(cause)));
        }
        format!("{}/s", rate.abs()).parse().or_else(|_| {
            let count = rate.ceil();
            let period = (count / rate * SECOND as f64).round();
            Self::checked(count as u64, period as u128, count as u64, Form::Steady)
        })
    }
}
