//! Which addresses count as one client, and lists of networks.

use super::error::ConfigError;
use crate::limiter::named::{Digest, digest};
use ipnet::IpNet;
use std::net::{IpAddr, Ipv4Addr};

/// IPv4-mapped and NAT64 addresses are IPv4 clients. As IPv6 they would all share one prefix.
#[inline]
pub(crate) fn canonical(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        _ => address.to_canonical(),
    }
}

/// The key of an IPv4 address, or of the first `ipv6_prefix` bits of an IPv6 one.
#[inline]
pub(super) fn key(address: IpAddr, ipv6_prefix: u8) -> Digest {
    let network = match address {
        IpAddr::V4(v4) => return (4 << 64) + Digest::from(v4.to_bits()),
        IpAddr::V6(v6) => v6.to_bits() & (u128::MAX << (128 - ipv6_prefix)),
    };
    if ipv6_prefix <= 64 {
        return (6 << 64) + (network >> 64);
    }
    // No text has the byte 0xff, so no key that a client sends can pose as this.
    digest(&[&[0xff], &network.to_be_bytes()[..]].concat())
}

/// Networks in order, none of which overlaps another.
#[derive(Default)]
pub(crate) struct Networks(Vec<IpNet>);

impl Networks {
    /// Each text is an address or a CIDR network.
    pub(super) fn parse<'a>(texts: impl Iterator<Item = &'a String>) -> Result<Self, ConfigError> {
        let networks = texts.map(|text| network(text)).collect::<Result<_, _>>()?;
        Ok(Self(IpNet::aggregate(&networks)))
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        let after = self.0.partition_point(|network| network.network() <= address);
        self.0[..after].last().is_some_and(|network| network.contains(&address))
    }
}

fn network(text: &str) -> Result<IpNet, ConfigError> {
    let single = text.trim().parse::<IpAddr>().map(IpNet::from);
    let network = single.or_else(|_| text.trim().parse()).map_err(|error| {
        let message = format!("{text:?} is not an address or a network, such as \"10.0.0.0/8\"");
        ConfigError::caused_by(message, error)
    })?;
    // Clients in such a network are known by their IPv4 addresses, so it must be too.
    let as_ipv4 = network.prefix_len().checked_sub(96).zip(Some(canonical(network.addr())));
    let as_ipv4 = as_ipv4.filter(|(_, address)| address.is_ipv4());
    Ok(as_ipv4.map_or(network, |(prefix, address)| IpNet::new_assert(address, prefix)))
}
