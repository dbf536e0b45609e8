//! One bucket: its word, its arithmetic and the loop that updates it. None of this needs `std`.
//!
//! `docs/how-it-works.md` follows one quota through these files with real numbers.

mod atomic;
pub(crate) mod cas;
#[cfg(feature = "std")]
mod change;
#[cfg(feature = "std")]
mod history;
#[cfg(feature = "std")]
mod layout;
mod level;
#[cfg(feature = "std")]
mod pause;
#[cfg(feature = "std")]
mod receipt;
mod refill;
#[cfg(feature = "std")]
mod ring;
#[cfg(feature = "serde")]
mod saved;
mod scale;
mod status;
mod update;
pub(crate) mod word;

pub use atomic::{AtomicBucket, Rate};
#[cfg(feature = "redis")]
pub(crate) use history::Slices;
#[cfg(feature = "redis")]
pub(crate) use receipt::Issuer;
#[cfg(all(feature = "serde", feature = "keyed"))]
pub(crate) use saved::Resumed;
#[cfg(feature = "serde")]
pub(crate) use saved::{SavedBucket, SavedTerms};
pub use status::{Denied, Status};
#[cfg(feature = "std")]
pub(crate) use {
    change::Terms,
    history::{History, MARKS},
    layout::Layout,
    level::Level,
    receipt::Receipt,
    refill::Refill,
    ring::Ring,
    scale::{Date, Scale},
    update::{Purpose, Update},
};
