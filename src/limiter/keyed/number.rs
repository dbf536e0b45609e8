//! Keys that are integers or addresses, for which a table can keep a *number* in place of the key.
//!
//! Two keys have the same number only if they are equal, and the number gives the key back. That is known only of
//! the types below. Which of them a key has is settled when the code is compiled, so the tests cost nothing.

use ahash::RandomState;
use std::any::{Any, TypeId};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZeroU64;

/// The two halves of a key's bits, each plus one, since zero marks an empty slot. So a key has no number if either
/// half is all ones.
#[derive(Clone, Copy)]
pub(super) struct KeyNumber {
    pub(super) low: NonZeroU64,
    pub(super) high: NonZeroU64,
}

trait AsBits: Any + Sized {
    /// It gives `None` if the bits would be those of another key. A type of eight bytes or less uses only the low half.
    fn to_bits(&self) -> Option<u128>;

    fn from_bits(bits: u128) -> Self;
}

/// Evaluates `$body` with `$T` as the type `K`, or gives `None` if that type has no numbers.
macro_rules! as_numbered_type {
    ($K:ty, |$T:ident| $body:expr) => {
        as_numbered_type!(
            $K, $T, $body;
            u64, u128, IpAddr, u32, usize, i64, i32, Ipv4Addr, Ipv6Addr, i128, u16, u8, isize, i16, i8
        )
    };
    ($K:ty, $T:ident, $body:expr; $($type:ty),*) => {
        $(if TypeId::of::<$K>() == TypeId::of::<$type>() {
            type $T = $type;
            $body
        } else)* {
            None
        }
    };
}

impl KeyNumber {
    #[inline(always)]
    pub(super) fn of<K: Any, Q: ToOwned<Owned = K> + ?Sized>(key: &Q) -> Option<Self> {
        let bits = as_numbered_type!(K, |T| {
            (&key.to_owned() as &dyn Any).downcast_ref::<T>().and_then(AsBits::to_bits)
        })?;
        let half = |bits: u128| NonZeroU64::new((bits as u64).wrapping_add(1));
        Some(Self { low: half(bits)?, high: half(bits >> 64)? })
    }

    /// The key that it is [`of`](Self::of).
    pub(super) fn key<K: Any>(self) -> K {
        let bits = u128::from(self.high.get() - 1) << 64 | u128::from(self.low.get() - 1);
        let key = as_numbered_type!(K, |T| {
            let mut key = Some(<T as AsBits>::from_bits(bits));
            (&mut key as &mut dyn Any).downcast_mut::<Option<K>>().and_then(Option::take)
        });
        key.expect("only keys of those types have numbers")
    }

    #[inline(always)]
    pub(super) fn hash(self, hasher: &RandomState) -> u64 {
        match self.high {
            NonZeroU64::MIN => hasher.hash_one(self.low),
            high => hasher.hash_one(u128::from(high.get()) << 64 | u128::from(self.low.get())),
        }
    }
}

/// Types are given with their ways to and from bits.
macro_rules! as_bits {
    ($($($type:ty),* => $to_bits:expr, $from_bits:expr;)*) => {$($(
        #[allow(clippy::unnecessary_cast, reason = "the other types need it")]
        impl AsBits for $type {
            #[inline(always)]
            fn to_bits(&self) -> Option<u128> {
                Some($to_bits(*self))
            }

            fn from_bits(bits: u128) -> Self {
                $from_bits(bits)
            }
        }
    )*)*};
}

as_bits! {
    u8, u16, u32, u64, usize, i8, i16, i32, i64, isize => |key| u128::from(key as u64), |bits| bits as Self;
    u128, i128 => |key| key as u128, |bits| bits as Self;
    Ipv4Addr => |key| u128::from(u32::from(key)), |bits| Self::from(bits as u32);
    Ipv6Addr => u128::from, Self::from;
}

/// What comes before the last 32 bits of an IPv4 address. It is not the prefix of an IPv4-mapped address, which is
/// another key and a common one, but one that nothing uses.
const IPV4_PREFIX: u128 = 1;

impl AsBits for IpAddr {
    #[inline(always)]
    fn to_bits(&self) -> Option<u128> {
        match *self {
            Self::V4(address) => Some(IPV4_PREFIX << 32 | u128::from(u32::from(address))),
            Self::V6(address) => {
                // Read whole, it would make the compiler load an IPv4 address as eight bytes too. That stalls if
                // its four have only just been written.
                let [a, b, c, d, rest @ ..] = address.octets();
                let mut bytes = [0; 16];
                bytes[4..].copy_from_slice(&rest);
                let first = u128::from(u32::from_be_bytes([a, b, c, d])) << 96;
                Some(first | u128::from_be_bytes(bytes)).filter(|bits| bits >> 32 != IPV4_PREFIX)
            }
        }
    }

    fn from_bits(bits: u128) -> Self {
        match bits >> 32 {
            IPV4_PREFIX => Ipv4Addr::from(bits as u32).into(),
            _ => Ipv6Addr::from(bits).into(),
        }
    }
}
