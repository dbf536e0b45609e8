//! Values of `RateLimit-Policy` that are kept ready, since all the clients of a plan get the same one.
//!
//! Only a value that is never freed can be cloned with no allocation and no shared count. So the process keeps one
//! copy of each text for good, up to a number that bounds them to about 2 MB. Any other is written for its response.

use super::bucket_name::BucketName;
use crate::sync::locked;
use http::HeaderValue;
use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};

const MOST_TEXTS: usize = 4_096;

/// A list of buckets is looked for in so many slots.
const PROBES: usize = 4;

/// The numbers of the limit and the plan of up to four buckets, 32 bits to each, and their value.
type ReadySlot = OnceLock<(u128, Option<&'static HeaderValue>)>;

/// Those of one policy. A slot is filled by the first list that needs it, and then only read.
pub(crate) struct ReadyValues(Box<[ReadySlot]>);

impl ReadyValues {
    /// It is for a policy with so many plans in all.
    pub(super) fn new(plans: usize) -> Self {
        let slots = (8 * plans).clamp(32, 2 * MOST_TEXTS).next_power_of_two();
        Self((0..slots).map(|_| OnceLock::new()).collect())
    }

    /// The value for these buckets, if it can be kept. `write` gives its text.
    #[inline(always)]
    pub(crate) fn get<'a>(
        &self,
        mut buckets: impl Iterator<Item = &'a BucketName>,
        write: impl Fn() -> Box<[u8]>,
    ) -> Option<&'static HeaderValue> {
        // There are fewer than 2^13 limits, and fewer than 2^18 plans.
        let list = buckets.try_fold(0_u128, |list, BucketName { limit, plan, quota, .. }| {
            let numbers = (1 << 31 | limit << 18 | plan) as u128;
            (quota.is_none() && list >> 96 == 0).then_some(list << 32 | numbers)
        })?;
        let mixed = (list as u64 ^ (list >> 61) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        for probe in 0..PROBES {
            let slot = &self.0[((mixed >> 48) as usize + probe) & (self.0.len() - 1)];
            let (owner, value) = slot.get_or_init(|| (list, kept_for_good(write())));
            if *owner == list {
                return *value;
            }
        }
        None
    }
}

fn kept_for_good(text: Box<[u8]>) -> Option<&'static HeaderValue> {
    static VALUES: Mutex<BTreeMap<&[u8], &HeaderValue>> = Mutex::new(BTreeMap::new());
    let mut values = locked(VALUES.lock());
    if values.contains_key(&*text) || values.len() >= MOST_TEXTS {
        return values.get(&*text).copied();
    }
    let text: &[u8] = Box::leak(text);
    let value = HeaderValue::from_static(str::from_utf8(text).ok()?);
    Some(values.entry(text).or_insert(Box::leak(value.into())))
}
