//! Why a config cannot be read or enforced.

use std::error::Error;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

/// A [`Config`](crate::http::Config) that cannot be read or enforced. The message names the place
/// and the cause. Where that is another error, such as an [`std::io::Error`], it is also the
/// [`source`](Error::source). A parser's error is left out, since it may quote a password.
#[derive(Clone, Debug)]
pub struct ConfigError {
    message: String,
    source: Option<Arc<AssertUnwindSafe<Box<dyn Error + Send + Sync>>>>,
}

impl ConfigError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), source: None }
    }

    pub(super) fn caused_by(message: String, source: impl Error + Send + Sync + 'static) -> Self {
        Self { message, source: Some(Arc::new(AssertUnwindSafe(Box::new(source)))) }
    }

    /// Puts the place of the fault before the message.
    pub(super) fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    pub(crate) fn in_limit(self, name: &str) -> Self {
        self.at(format_args!("limit {name:?}"))
    }
}

impl PartialEq for ConfigError {
    fn eq(&self, other: &Self) -> bool {
        self.message == other.message
    }
}

impl Eq for ConfigError {}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for ConfigError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.source.as_ref()?.0)
    }
}
