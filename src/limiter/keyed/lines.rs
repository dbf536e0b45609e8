//! The lines of one shard's keys. A key has one only while it is in use.

use super::probe::Storable;
use crate::wait::Line;
use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;

#[allow(clippy::box_collection, reason = "most shards have no line, and there are many shards")]
pub(super) struct KeyLines<K>(Option<Box<HashMap<K, Box<Line>>>>);

impl<K> KeyLines<K> {
    pub(super) const NONE: Self = Self(None);
}

impl<K: Storable> KeyLines<K> {
    /// Runs `visit` on a key's line, which it may make or drop.
    pub(super) fn visit<Q>(&mut self, key: &Q, visit: impl FnOnce(&mut Option<Box<Line>>))
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let (owned, mut line) = self.0.as_mut().and_then(|lines| lines.remove_entry(key)).unzip();
        visit(&mut line);
        if let Some(line) = line {
            self.0.get_or_insert_default().insert(owned.unwrap_or_else(|| key.to_owned()), line);
        }
    }

    pub(super) fn keys(&self) -> Vec<K> {
        self.0.iter().flat_map(|lines| lines.keys()).cloned().collect()
    }

    /// Drops the lines that are idle at the time `elapsed`, and says how many that was.
    pub(super) fn sweep(&mut self, elapsed: u64) -> usize {
        let Some(lines) = &mut self.0 else { return 0 };
        let before = lines.len();
        lines.retain(|_, line| !line.is_idle(elapsed));
        let dropped = before - lines.len();
        lines.shrink_to(lines.len() * 2);
        self.0.take_if(|lines| lines.is_empty());
        dropped
    }
}
