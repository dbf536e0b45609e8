//! One view of a request, whichever framework it came from.

use super::address;
use crate::policy::{Proxies, canonical};
use std::fmt;
use std::net::IpAddr;

/// What your closures can see of a request.
pub struct Request<'a> {
    pub(super) head: Head<'a>,
    pub(super) peer: Option<IpAddr>,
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
        match self.head {
            #[cfg(feature = "tower")]
            Head::Tower(method, ..) => method.as_str(),
            #[cfg(feature = "actix")]
            Head::Actix(request) => request.method().as_str(),
        }
    }

    /// The path as the client sent it, without the query.
    #[must_use]
    pub fn path(&self) -> &'a str {
        match self.head {
            #[cfg(feature = "tower")]
            Head::Tower(_, uri, ..) => uri.path(),
            #[cfg(feature = "actix")]
            Head::Actix(request) => request.path(),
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
    #[inline]
    pub fn address(&self) -> Option<IpAddr> {
        let (peer, Proxies { networks, header }) = (self.peer?, self.proxies);
        if networks.is_empty() {
            return Some(canonical(peer));
        }
        Some(match self.head {
            #[cfg(feature = "tower")]
            Head::Tower(_, _, headers, _) => address::client(
                peer,
                networks,
                headers.get_all(header).iter().rev().map(AsRef::as_ref),
            ),
            #[cfg(feature = "actix")]
            Head::Actix(request) => address::client(
                peer,
                networks,
                request.headers().get_all(header.as_str()).rev().map(AsRef::as_ref),
            ),
        })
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
