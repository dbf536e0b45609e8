//! One view of a request, whichever framework it came from.

use super::address::Address;
use super::head::Head;
use std::fmt;
use std::net::IpAddr;

/// What your closures can see of a request.
pub struct Request<'a> {
    pub(crate) head: Head<'a>,
    /// With any trusted proxies already seen through.
    pub(super) address: Option<Address>,
}

impl<'a> Request<'a> {
    /// The method, such as `"GET"`. tonic runs a gRPC call whatever its method, so on tonic's server each one is a
    /// `"POST"`.
    #[must_use]
    pub fn method(&self) -> &'a str {
        if self.head.is_call_on_tonic() { "POST" } else { self.head.method() }
    }

    /// The whole path as the router reads it, without the query. It has the prefix of a nested router. On
    /// actix-web it is percent-decoded, as the router's is.
    #[must_use]
    pub fn path(&self) -> &'a str {
        self.head.path()
    }

    /// What follows the `?`, still percent-encoded. The client chooses it freely, so decode it just as your
    /// handler does.
    #[must_use]
    pub fn query(&self) -> Option<&'a str> {
        self.head.query()
    }

    /// A header's first value, if there is one and it is UTF-8. The client chooses it freely.
    #[must_use]
    pub fn header(&self, name: &str) -> Option<&'a str> {
        str::from_utf8(self.head.header(name)?).ok()
    }

    /// A value that earlier middleware attached, such as the authenticated user.
    #[must_use]
    pub fn extension<T: Clone + Send + Sync + 'static>(&self) -> Option<T> {
        self.head.extension()
    }

    /// The client's address: the socket's peer, or what trusted proxies say is behind it.
    #[must_use]
    pub fn address(&self) -> Option<IpAddr> {
        self.address.map(Address::ip)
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
