//! One bucket: its word, its arithmetic and the loop that updates it. None of this needs `std`.
//!
//! `docs/how-it-works.md` follows one quota through these files with real numbers.
//!
//! `operation.rs` names all that can be done to a bucket. A plain word gets one inlined try at that, in
//! `cas.rs`, and all else goes through `layout.rs`. `outlook.rs` says when a take will pass.

#[cfg(feature = "std")]
mod aside;
mod atomic;
pub(crate) mod cas;
#[cfg(feature = "std")]
mod change;
#[cfg(feature = "std")]
mod fine;
#[cfg(feature = "std")]
mod gate;
#[cfg(feature = "std")]
mod history;
#[cfg(feature = "std")]
mod layout;
mod level;
#[cfg(feature = "std")]
mod memory;
mod operation;
#[cfg(feature = "std")]
mod outcome;
#[cfg(feature = "std")]
mod outlook;
#[cfg(feature = "std")]
mod past;
#[cfg(any(feature = "_http", atomic_limiter_loom))]
mod payment;
#[cfg(feature = "std")]
mod receipt;
mod refill;
#[cfg(feature = "std")]
mod ring;
#[cfg(feature = "serde")]
mod saved;
mod scale;
#[cfg(any(feature = "_http", atomic_limiter_loom))]
mod settle;
mod status;
#[cfg(feature = "_named")]
mod step;
#[cfg(feature = "std")]
mod terms;
pub(crate) mod word;

pub use atomic::{AtomicBucket, Rate};
#[cfg(any(feature = "redis", feature = "serde"))]
pub(crate) use history::History;
#[cfg(feature = "redis")]
pub(crate) use history::Slices;
#[cfg(feature = "keyed")]
pub(crate) use layout::apply_to_new;
#[cfg(any(feature = "keyed", feature = "serde"))]
pub(crate) use past::Past;
#[cfg(feature = "redis")]
pub(crate) use receipt::Issuer;
#[cfg(all(feature = "serde", feature = "keyed"))]
pub(crate) use saved::Resumed;
#[cfg(feature = "serde")]
pub(crate) use saved::{Restart, SavedBucket, SavedTerms};
#[cfg(feature = "keyed")]
pub(crate) use status::Reserve;
pub use status::{Denied, Reason, Status};
#[cfg(feature = "_named")]
pub(crate) use step::{Change, Destination, Settled, Stamp, Step};
#[cfg(feature = "std")]
pub(crate) use {
    gate::{Gate, Hold, Share, SharedGate, Standing},
    history::MARKS,
    layout::{Layout, Tries, try_take_shaped},
    level::Level,
    memory::{CountUntil, Memory, Progress, Spill},
    operation::{Operation, plain_answer, plain_tokens},
    outcome::{Effect, Outcome},
    outlook::Outlook,
    receipt::Receipt,
    refill::Refill,
    ring::Ring,
    scale::{Date, Scale},
    terms::{Contents, Terms},
};
#[cfg(any(feature = "_http", atomic_limiter_loom))]
pub(crate) use {payment::Payment, settle::Stepped};
