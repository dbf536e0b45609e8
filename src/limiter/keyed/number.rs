//! Keys that fit in 64 bits, so that a table can keep a *number* in place of the key.
//!
//! Two keys have the same number only if they are equal, and the number gives the key back. That is known only of
//! the types below. Which of them a key has is settled when the code is compiled, so the tests cost nothing.

use std::any::{Any, TypeId};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZeroU64;

/// A key's bits plus one, since zero marks an empty slot. So a key that is all ones has no number.
pub(super) type KeyNumber = NonZeroU64;

trait FitsBits: Any + Sized {
    /// `None` if this key does not fit.
    fn to_bits(&self) -> Option<u64>;

    fn from_bits(bits: u64) -> Self;
}

/// Evaluates `$body` with `$T` as the type `K`, or gives `None` if no key of that type fits.
macro_rules! as_type_that_fits {
    ($K:ty, |$T:ident| $body:expr) => {
        as_type_that_fits!(
            $K, $T, $body; u64, IpAddr, u128, u32, usize, i64, i32, Ipv4Addr, Ipv6Addr, u16, u8, isize, i16, i8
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

#[inline(always)]
pub(super) fn number_of<K: Any, Q: ToOwned<Owned = K> + ?Sized>(key: &Q) -> Option<KeyNumber> {
    let bits = as_type_that_fits!(K, |T| {
        (&key.to_owned() as &dyn Any).downcast_ref::<T>().and_then(FitsBits::to_bits)
    });
    KeyNumber::new(bits?.wrapping_add(1))
}

/// The key that [`number_of`] gave this number for.
pub(super) fn key_of<K: Any>(number: KeyNumber) -> K {
    let key = as_type_that_fits!(K, |T| {
        let mut key = Some(<T as FitsBits>::from_bits(number.get() - 1));
        (&mut key as &mut dyn Any).downcast_mut::<Option<K>>().and_then(Option::take)
    });
    key.expect("only keys of those types have numbers")
}

macro_rules! integers_fit {
    ($($integer:ty),*) => {$(
        impl FitsBits for $integer {
            #[inline(always)]
            fn to_bits(&self) -> Option<u64> {
                Some(*self as u64)
            }

            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}

integers_fit!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);

impl FitsBits for Ipv4Addr {
    #[inline(always)]
    fn to_bits(&self) -> Option<u64> {
        Some(u32::from(*self).into())
    }

    fn from_bits(bits: u64) -> Self {
        Self::from(bits as u32)
    }
}

/// An address fits if it stands for a /64 network, as the key of an IPv6 client should.
impl FitsBits for Ipv6Addr {
    #[inline(always)]
    fn to_bits(&self) -> Option<u64> {
        let address = u128::from(*self);
        (address as u64 == 0).then_some((address >> 64) as u64)
    }

    fn from_bits(bits: u64) -> Self {
        Self::from(u128::from(bits) << 64)
    }
}

/// The bits that are an IPv4 address, where they could also be an IPv6 network. No such network is in use.
const LAST_IPV4: u64 = u32::MAX as u64;

impl FitsBits for IpAddr {
    #[inline(always)]
    fn to_bits(&self) -> Option<u64> {
        match self {
            Self::V4(address) => FitsBits::to_bits(address),
            Self::V6(address) => FitsBits::to_bits(address).filter(|bits| *bits > LAST_IPV4),
        }
    }

    fn from_bits(bits: u64) -> Self {
        match bits {
            ..=LAST_IPV4 => Self::V4(FitsBits::from_bits(bits)),
            _ => Self::V6(FitsBits::from_bits(bits)),
        }
    }
}

/// These are a server's keys. One that is an address has the IP version in its high half, and fits.
impl FitsBits for u128 {
    #[inline(always)]
    fn to_bits(&self) -> Option<u64> {
        let bits = *self as u64;
        (*self == Self::from_bits(bits)).then_some(bits)
    }

    #[inline(always)]
    fn from_bits(bits: u64) -> Self {
        let version = if bits <= LAST_IPV4 { 4 } else { 6 };
        version << 64 | Self::from(bits)
    }
}
