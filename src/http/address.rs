//! Which client a request is from.

use crate::digest::Digest;
use ipnet::IpNet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// The client behind `peer`. `last_to_first` gives the lines of the forwarding header.
///
/// Each proxy appends the address that it saw, so entries are believed from the right for as long
/// as the one who wrote them is trusted. Anything unreadable counts against the proxy that sent it.
pub(super) fn client<'a>(
    peer: IpAddr,
    trusted: &[IpNet],
    last_to_first: impl Iterator<Item = &'a [u8]>,
) -> IpAddr {
    let mut entries = last_to_first.flat_map(|line| line.rsplit(|byte| *byte == b','));
    let mut client = canonical(peer);
    while trusted.iter().any(|network| network.contains(&client)) {
        let Some(forwarded) = entries.find(|entry| !entry.trim_ascii().is_empty()).and_then(parse)
        else {
            break;
        };
        client = canonical(forwarded);
    }
    client
}

fn parse(entry: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(entry.trim_ascii()).ok()?;
    let with_port = text.parse().ok().map(|socket: SocketAddr| socket.ip());
    with_port.or_else(|| text.trim_matches(['[', ']']).parse().ok())
}

/// IPv4-mapped and NAT64 addresses are IPv4 clients. As IPv6 they would all share one /64.
#[inline]
pub(super) fn canonical(address: IpAddr) -> IpAddr {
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
