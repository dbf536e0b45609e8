//! A bucket for each key, in bounded memory.
//!
//! `limiter.rs` is the public type and `key.rs` has a key's operations. `map.rs` spreads keys over
//! shards, and `table.rs` holds the words of one shard.

mod class;
mod key;
mod limiter;
mod map;
mod schedule;
mod table;

pub use key::Key;
pub use limiter::KeyedLimiter;
#[cfg(feature = "_named")]
pub(crate) use {
    class::{Class, Group, Plan},
    map::{DEFAULT_MAX_KEYS, Map},
};
