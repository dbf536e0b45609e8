//! Why a quota could not be made.

use super::period::Period;
use core::error::Error;
use core::fmt;

/// A quota that cannot be read or is out of range. The message names the wrong part and what is
/// allowed.
///
/// ```
/// let error = "10/fortnight".parse::<atomic_limiter::Quota>().unwrap_err();
/// assert!(error.to_string().contains("\"fortnight\""));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaError(pub(super) Kind);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    OutOfRange {
        count: u64,
        period: u128,
        burst: u64,
        rule: &'static str,
    },
    /// A shape that cannot do what was asked of it.
    Unfit(&'static str),
    #[cfg(feature = "std")]
    Unreadable(String),
}

impl QuotaError {
    pub(crate) const fn unfit(reason: &'static str) -> Self {
        Self(Kind::Unfit(reason))
    }
}

impl fmt::Display for QuotaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::OutOfRange { count, period, burst, rule } => {
                write!(f, "{count}/{} burst {burst} is out of range: {rule}", Period(*period))
            }
            Kind::Unfit(reason) => f.write_str(reason),
            #[cfg(feature = "std")]
            Kind::Unreadable(message) => f.write_str(message),
        }
    }
}

impl Error for QuotaError {}
