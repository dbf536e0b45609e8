//! Which addresses count as one client, and lists of networks.

use super::error::ConfigError;
use crate::limiter::named::{Digest, digest};
use ipnet::IpNet;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

/// An address as the bits of an IPv6 one, with IPv4 mapped into them. It is far quicker to pass than an `IpAddr`.
///
/// IPv4-mapped and NAT64 addresses are IPv4 clients. As IPv6 they would all share one prefix.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Address(u128);

/// What comes before the last 32 bits of such addresses.
const MAPPED: u128 = 0xffff;
const NAT64: u128 = 0x64_ff9b << 64;

impl Address {
    #[inline(always)]
    pub(crate) fn new(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(v4) => Self::from_ipv4(v4.to_bits()),
            IpAddr::V6(v6) if v6.to_bits() >> 32 == NAT64 => Self::from_ipv4(v6.to_bits() as u32),
            IpAddr::V6(v6) => Self(v6.to_bits()),
        }
    }

    #[inline(always)]
    pub(crate) fn of_socket(socket: &SocketAddr) -> Self {
        match socket {
            SocketAddr::V4(v4) => Self::from_ipv4(v4.ip().to_bits()),
            SocketAddr::V6(v6) => Self::new(IpAddr::V6(*v6.ip())),
        }
    }

    pub(crate) fn ip(self) -> IpAddr {
        Ipv6Addr::from_bits(self.0).to_canonical()
    }

    /// The key of an IPv4 address, or of the first `ipv6_prefix` bits of an IPv6 one.
    #[inline(always)]
    pub(super) fn key(self, ipv6_prefix: u8) -> Digest {
        if self.0 >> 32 == MAPPED {
            return (4 << 64) + Digest::from(self.0 as u32);
        }
        let network = self.0 & (u128::MAX << (128 - ipv6_prefix));
        if ipv6_prefix <= 64 { (6 << 64) + (network >> 64) } else { long_key(network) }
    }

    /// The first address that has this [`key`](Self::key), unless the key is a digest.
    pub(super) fn of_key(key: Digest) -> Option<Self> {
        match key >> 64 {
            4 => Some(Self::from_ipv4(key as u32)),
            6 => Some(Self(key << 64)),
            _ => None,
        }
    }

    #[inline(always)]
    fn from_ipv4(bits: u32) -> Self {
        Self(MAPPED << 32 | u128::from(bits))
    }
}

/// No text has the byte 0xff, so no key that a client sends can pose as this.
fn long_key(network: u128) -> Digest {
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

    /// [`parse`](Self::parse), without any network that holds every address of its kind.
    pub(super) fn parse_bounded<'a>(
        texts: impl Iterator<Item = &'a String>,
    ) -> Result<Self, ConfigError> {
        let is_bounded = |network: &IpNet| network.prefix_len() > 0;
        let mut networks: Vec<_> = texts.map(|text| network(text)).collect::<Result<_, _>>()?;
        networks.retain(is_bounded);
        Ok(Self(IpNet::aggregate(&networks).into_iter().filter(is_bounded).collect()))
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn contains(&self, address: Address) -> bool {
        let address = address.ip();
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
    let as_ipv4 = network.prefix_len().checked_sub(96).zip(Some(Address::new(network.addr()).ip()));
    let as_ipv4 = as_ipv4.filter(|(_, address)| address.is_ipv4());
    Ok(as_ipv4.map_or(network, |(prefix, address)| IpNet::new_assert(address, prefix)))
}
