//! A bucket for each key, in bounded memory.
//!
//! From the outside in: `limiter.rs` is the public type, and `key.rs` and `owned.rs` are one key of it.
//! `lookup.rs` takes one to the key's word, and `map.rs` spreads keys over shards. Takers search a
//! shard through `shard.rs`, and whoever holds its lock changes it through `writer.rs`. `words.rs`
//! replaces a table under its takers, and `table.rs` is one such table. `saving.rs` has snapshots.

mod batch;
mod class;
mod evict;
mod key;
mod limiter;
mod lookup;
mod map;
mod owned;
#[cfg(feature = "_named")]
mod preview;
#[cfg(feature = "serde")]
mod saving;
mod schedule;
#[cfg(any(feature = "_http", atomic_limiter_loom))]
mod settling;
mod shard;
mod table;
mod words;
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
#[cfg(feature = "_named")]
pub(crate) use {
    class::{Class, Group, Plan},
    map::Map,
};
