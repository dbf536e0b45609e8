//! One bucket: its word, its arithmetic and the loop that updates it. None of this needs `std`.
//!
//! `docs/how-it-works.md` follows one quota through these files with real numbers.

mod atomic;
pub(crate) mod cas;
#[cfg(feature = "std")]
mod change;
mod level;
#[cfg(feature = "std")]
mod receipt;
mod refill;
mod scale;
mod status;
mod update;
pub(crate) mod word;

pub use atomic::{AtomicBucket, Rate};
#[cfg(feature = "redis")]
pub(crate) use receipt::Issuer;
pub use status::{Denied, Status};
#[cfg(feature = "std")]
pub(crate) use {
    change::Terms, level::Level, receipt::Receipt, refill::Refill, scale::Scale, update::Update,
};
