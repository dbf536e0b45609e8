//! One view of a request, whichever framework it came from.

use super::address;
use crate::policy::{Address, Proxies};
#[cfg(feature = "tower")]
use axum::extract::{NestedPath, OriginalUri};
use std::fmt;
use std::net::IpAddr;

/// What your closures can see of a request.
pub struct Request<'a> {
    pub(super) head: Head<'a>,
    pub(super) peer: Option<Address>,
    pub(super) proxies: &'a Proxies,
}

#[derive(Clone, Copy)]
pub(super) enum Head<'a> {
    #[cfg(feature = "tower")]
    Tower(&'a http::Method, &'a http::Uri, &'a http::HeaderMap, &'a http::Extensions),
    #[cfg(feature = "actix")]
    Actix(&'a actix_web::HttpRequest),
}

impl<'a> Head<'a> {
    pub(super) fn method(self) -> &'a str {
        match self {
            #[cfg(feature = "tower")]
            Self::Tower(method, ..) => method.as_str(),
            #[cfg(feature = "actix")]
            Self::Actix(request) => request.method().as_str(),
        }
    }

    /// axum keeps the path as it first came, and shows a nested router only the end of it.
    pub(super) fn rewritten_path(self) -> Option<String> {
        match self {
            #[cfg(feature = "tower")]
            Self::Tower(_, uri, _, extensions) => {
                let (first, end) = (extensions.get::<OriginalUri>()?.path(), uri.path());
                if first == end {
                    return None;
                }
                let nest = extensions.get().map_or("", NestedPath::as_str).trim_end_matches('/');
                // A prefix with a parameter is read from as many segments of the first path.
                let slash = first.match_indices('/').nth(nest.matches('/').count());
                let filled_in = &first[..slash.map_or(first.len(), |(place, _)| place)];
                let prefix = if nest.contains('{') { filled_in } else { nest };
                // axum shows a bare prefix to the nested router as "/", which is no rewrite.
                let is_root = end == "/" && first == prefix;
                (!is_root && first.strip_prefix(prefix) != Some(end))
                    .then(|| [prefix, end].concat())
            }
            #[cfg(feature = "actix")]
            Self::Actix(_) => None,
        }
    }

    pub(super) fn header(self, name: &str) -> Option<&'a str> {
        let value = match self {
            #[cfg(feature = "tower")]
            Self::Tower(_, _, headers, _) => headers.get(name)?.as_bytes(),
            #[cfg(feature = "actix")]
            Self::Actix(request) => request.headers().get(name)?.as_bytes(),
        };
        str::from_utf8(value).ok()
    }
}

impl<'a> Request<'a> {
    /// The method, such as `"GET"`.
    #[must_use]
    pub fn method(&self) -> &'a str {
        self.head.method()
    }

    /// The whole path as the router reads it, without the query. It has the prefix of a nested router. On
    /// actix-web it is percent-decoded, as the router's is.
    #[must_use]
    pub fn path(&self) -> &'a str {
        match self.head {
            #[cfg(feature = "tower")]
            Head::Tower(_, uri, _, extensions) => {
                extensions.get().map_or(uri, |OriginalUri(whole)| whole).path()
            }
            #[cfg(feature = "actix")]
            Head::Actix(request) => request.match_info().as_str(),
        }
    }

    /// A header's first value, if there is one and it is UTF-8. The client chooses it freely.
    #[must_use]
    pub fn header(&self, name: &str) -> Option<&'a str> {
        self.head.header(name)
    }

    /// A value that earlier middleware attached, such as the authenticated user.
    #[must_use]
    pub fn extension<T: Clone + Send + Sync + 'static>(&self) -> Option<T> {
        match self.head {
            #[cfg(feature = "tower")]
            Head::Tower(.., extensions) => extensions.get().cloned(),
            #[cfg(feature = "actix")]
            Head::Actix(request) => actix_web::HttpMessage::extensions(request).get().cloned(),
        }
    }

    /// The client's address: the socket's peer, or what trusted proxies say is behind it.
    #[must_use]
    pub fn address(&self) -> Option<IpAddr> {
        self.client().map(Address::ip)
    }

    #[inline(always)]
    pub(super) fn client(&self) -> Option<Address> {
        if self.proxies.networks.is_empty() && !self.proxies.unix {
            return self.peer;
        }
        Self { ..*self }.forwarded_address()
    }

    fn forwarded_address(self) -> Option<Address> {
        let Self { peer, proxies, head } = self;
        match head {
            #[cfg(feature = "tower")]
            Head::Tower(_, _, headers, _) => address::client(
                peer,
                proxies,
                headers.get_all(&proxies.header).iter().rev().map(AsRef::as_ref),
            ),
            #[cfg(feature = "actix")]
            Head::Actix(request) => {
                let lines = request.headers().get_all(proxies.header.as_str());
                address::client(peer, proxies, lines.rev().map(AsRef::as_ref))
            }
        }
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("method", &self.method())
            .field("path", &self.path())
            .finish_non_exhaustive()
    }
}
