//! The text of the keys that have used most. A bucket keeps only a digest, which tells an operator nothing.

use crate::limiter::named::Digest;
use crate::sync::locked;
use crossbeam_utils::CachePadded;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Mutex;

/// These bound it to about 6 MB.
const SHARDS: usize = 32;
const MOST_IN_A_SHARD: usize = 512;
const MAX_BYTES: usize = 256;

/// It stays in this process, and goes into no snapshot.
#[derive(Default)]
pub(super) struct Names([CachePadded<Mutex<NameShard>>; SHARDS]);

type NameShard = HashMap<Digest, Box<str>, ahash::RandomState>;

impl Names {
    /// A shard that is full forgets the half of its keys that have `used` least. A request never waits for the
    /// lock, since its client's next one will do as well.
    pub(super) fn note(&self, key: Digest, text: &str, used: impl Fn(&Digest) -> u64) {
        let Ok(mut names) = self.0[key as usize % SHARDS].try_lock() else { return };
        if text.len() > MAX_BYTES || names.contains_key(&key) {
            return;
        }
        if names.len() >= MOST_IN_A_SHARD {
            let mut keys: Vec<_> = names.keys().map(|key| (Reverse(used(key)), *key)).collect();
            let (.., least) = keys.select_nth_unstable(MOST_IN_A_SHARD / 2 - 1);
            least.iter().for_each(|(_, key)| _ = names.remove(key));
        }
        names.insert(key, text.into());
    }

    pub(super) fn get(&self, key: Digest) -> Option<String> {
        locked(self.0[key as usize % SHARDS].lock()).get(&key).map(|text| text.to_string())
    }
}
