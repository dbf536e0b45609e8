use std::fmt;

/// A quota that cannot be read or is out of range. The message names the wrong part and what is
/// allowed.
///
/// ```
/// let error = "10/fortnight".parse::<atomic_limiter::Quota>().unwrap_err();
/// assert!(error.to_string().contains("\"fortnight\""));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaError(String);

impl QuotaError {
    pub(crate) fn new(message: String) -> Self {
        Self(message)
    }
}

impl fmt::Display for QuotaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for QuotaError {}
