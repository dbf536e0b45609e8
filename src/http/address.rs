//! Which client a request is from.

use crate::policy::canonical;
use ipnet::IpNet;
use std::net::{IpAddr, SocketAddr};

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
