//! A client's key in a fixed size.

use sha2::{Digest as _, Sha256};

pub(crate) type Digest = u128;

/// The first half of the key's SHA-256. It is the same on every replica, a long key costs no more
/// memory than a short one, and a client cannot find a key that lands on someone else's.
pub(crate) fn digest(key: &[u8]) -> Digest {
    let hash: [u8; 32] = Sha256::digest(key).into();
    Digest::from_be_bytes(std::array::from_fn(|index| hash[index]))
}
