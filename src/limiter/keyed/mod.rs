//! A bucket for each key, in bounded memory.
//!
//! From the outside in: `limiter.rs` is the public type, and `key.rs` and `owned.rs` are one key of it.
//! `lookup.rs` takes one to the key's word, and `map.rs` spreads keys over shards.
//!
//! A shard has two tables, in `tables.rs`. Integers and addresses that are on the common plan are in `numbers.rs`,
//! and all others are in `entries.rs`. Takers reach them through `directory.rs`, with no lock. Whoever holds the
//! shard's lock changes them through `writer.rs`, which `change.rs`, `sweep.rs` and `evict.rs` use.

mod batch;
mod change;
mod directory;
mod entries;
mod evict;
mod held;
mod key;
mod limiter;
mod lines;
mod lookup;
mod map;
mod number;
mod numbers;
mod owned;
mod plan;
#[cfg(feature = "_named")]
mod preview;
mod probe;
#[cfg(feature = "serde")]
mod saving;
mod schedule;
#[cfg(any(feature = "_http", atomic_limiter_loom))]
mod settling;
mod sweep;
mod tables;
mod writer;

pub use key::Key;
#[cfg(any(feature = "_http", atomic_limiter_loom))]
pub(crate) use key::tell_every_line;
pub use limiter::KeyedLimiter;
#[cfg(feature = "_named")]
pub(crate) use map::DEFAULT_MAX_KEYS;
pub use owned::OwnedKey;
#[cfg(all(feature = "serde", feature = "_http"))]
pub(crate) use saving::SavedKeys;
#[cfg(any(feature = "client", atomic_limiter_loom))]
pub(crate) use schedule::{SHARDS, Schedule};
#[cfg(feature = "_named")]
pub(crate) use {
    map::Map,
    plan::{Assignment, Plan, Tally},
};
