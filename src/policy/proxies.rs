//! Which client a request is from, behind the proxies that are believed.

use super::address::{Address, Networks};
use super::check::header_name;
use super::error::ConfigError;
use super::head::Head;
use http::HeaderName;
use http::header::FORWARDED;
use std::net::{IpAddr, Ipv4Addr};

pub(super) struct Proxies {
    /// The peers that are proxies.
    peers: Networks,
    /// The addresses in the header that are. If that were all of them, every entry would be believed, and the first
    /// is the client's to write. So `0.0.0.0/0` and `::/0` vouch only for the peer.
    hops: Networks,
    /// Whether a peer that has no address is one.
    unix: bool,
    header: HeaderName,
}

impl Proxies {
    /// Gives `None` if none is trusted.
    pub(super) fn new(
        trusted: &[String],
        header: Option<&str>,
    ) -> Result<Option<Self>, ConfigError> {
        let header = match header.map(header_name) {
            None => Ok(HeaderName::from_static("x-forwarded-for")),
            Some(Ok(_)) if trusted.is_empty() => {
                Err(ConfigError::new("it would do nothing, since trusted_proxies names no proxy"))
            }
            Some(Ok(name)) if name == FORWARDED => {
                Err(ConfigError::new("it must list plain addresses, which \"Forwarded\" does not"))
            }
            Some(name) => name,
        };
        let is_unix = |text: &String| text.trim().eq_ignore_ascii_case("unix");
        let networks = trusted.iter().filter(|text| !is_unix(text));
        let proxies = Self {
            header: header.map_err(|error| error.at("forwarded_header"))?,
            peers: Networks::parse(networks.clone()).map_err(|it| it.at("trusted_proxies"))?,
            hops: Networks::parse_bounded(networks)?,
            unix: trusted.iter().any(is_unix),
        };
        Ok((!trusted.is_empty()).then_some(proxies))
    }

    /// The client behind `peer`.
    ///
    /// Each proxy appends the address that it saw, so entries are believed from the right for as long
    /// as the one who wrote them is trusted. Anything unreadable counts against the proxy that sent it, and a
    /// proxy on a Unix socket has the address 0.0.0.0 for that.
    pub(super) fn client(&self, head: &Head<'_>, peer: Option<Address>) -> Option<Address> {
        let mut client = match peer {
            Some(peer) if self.peers.contains(peer) => peer,
            None if self.unix => Address::new(Ipv4Addr::UNSPECIFIED.into()),
            _ => return peer,
        };
        let has_port = self.header == "cloudfront-viewer-address";
        head.read_backwards(&self.header, |lines| {
            let entries = lines.flat_map(|line| line.rsplit(|byte| *byte == b','));
            let entries = entries.map(<[u8]>::trim_ascii).filter(|entry| !entry.is_empty());
            for forwarded in entries.map_while(|entry| parse(entry, has_port)) {
                client = Address::new(forwarded);
                if !self.hops.contains(client) {
                    break;
                }
            }
        });
        Some(client)
    }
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
