//! Which client a request is from.

use crate::policy::{Address, Proxies};
use std::net::{IpAddr, Ipv4Addr};

/// The client behind `peer`. `last_to_first` gives the lines of the forwarding header.
///
/// Each proxy appends the address that it saw, so entries are believed from the right for as long
/// as the one who wrote them is trusted. Anything unreadable counts against the proxy that sent it, and a
/// proxy on a Unix socket has the address 0.0.0.0 for that.
pub(super) fn client<'a>(
    peer: Option<Address>,
    proxies: &Proxies,
    last_to_first: impl Iterator<Item = &'a [u8]>,
) -> Option<Address> {
    let entries = last_to_first.flat_map(|line| line.rsplit(|byte| *byte == b','));
    let mut entries = entries.map(<[u8]>::trim_ascii).filter(|entry| !entry.is_empty());
    let has_port = proxies.header == "cloudfront-viewer-address";
    let mut client = match peer {
        Some(peer) => peer,
        None if proxies.unix => Address::new(Ipv4Addr::UNSPECIFIED.into()),
        None => return None,
    };
    let mut is_trusted = peer.is_none() || proxies.networks.contains(client);
    while is_trusted {
        let Some(forwarded) = entries.next().and_then(|entry| parse(entry, has_port)) else {
            break;
        };
        client = Address::new(forwarded);
        is_trusted = proxies.networks.contains(client);
    }
    Some(client)
}

/// An address, with or without quotes, brackets, a zone and a port. A port can follow a bare IPv6 address,
/// and a short one then looks like part of it, unless the header is one that always `has_port`.
fn parse(entry: &[u8], has_port: bool) -> Option<IpAddr> {
    let text = str::from_utf8(entry).ok()?.trim_matches('"');
    let host = |text: &str| text.trim_matches(['[', ']']).split('%').next()?.parse().ok();
    let before_port = || {
        text.rsplit_once(':')
            .filter(|(_, port)| port.parse::<u16>().is_ok())
            .and_then(|it| host(it.0))
    };
    if has_port { before_port().or_else(|| host(text)) } else { host(text).or_else(before_port) }
}
