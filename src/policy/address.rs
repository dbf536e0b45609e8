//! Which addresses count as one client.

use crate::limiter::named::Digest;
use std::net::{IpAddr, Ipv4Addr};

/// IPv4-mapped and NAT64 addresses are IPv4 clients. As IPv6 they would all share one /64.
#[inline]
pub(crate) fn canonical(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        _ => address.to_canonical(),
    }
}

/// An IPv4 address, or an IPv6 /64: one subscriber has at least that many addresses.
#[inline]
pub(super) fn key(address: IpAddr) -> Digest {
    match address {
        IpAddr::V4(v4) => (4 << 64) + Digest::from(v4.to_bits()),
        IpAddr::V6(v6) => (6 << 64) + (v6.to_bits() >> 64),
    }
}
