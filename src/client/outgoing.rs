//! A view of a request that is the same for every client, and the host that it goes to.

use http::header::HOST;
use http::uri::Authority;
use http::{HeaderMap, Method, Request};
use std::hash::{Hash, Hasher};

/// A request that is about to be sent, as the closure of [`Pacer::key`](super::Pacer::key) sees it.
#[derive(Clone, Copy, Debug)]
pub struct Outgoing<'a> {
    pub(super) method: &'a Method,
    pub(super) host: &'a str,
    pub(super) port: Option<u16>,
    pub(super) path: &'a str,
    pub(super) headers: &'a HeaderMap,
}

/// A host and its port. Letter case, a final dot and the port that a scheme has anyway make no difference.
pub(super) struct HostName<'a>(pub(super) &'a str, pub(super) Option<u16>);

impl<'a> Outgoing<'a> {
    /// `from_header` is where the `Host` header is kept, if the URI names no host.
    pub(super) fn of<B>(request: &'a Request<B>, from_header: &'a mut Option<Authority>) -> Self {
        let authority = request.uri().authority().or_else(|| {
            *from_header = request.headers().get(HOST)?.as_bytes().try_into().ok();
            from_header.as_ref()
        });
        Self {
            method: request.method(),
            host: authority.map_or("", Authority::host),
            port: authority.and_then(Authority::port_u16),
            path: request.uri().path(),
            headers: request.headers(),
        }
    }

    /// Its method.
    #[must_use]
    pub fn method(&self) -> &'a Method {
        self.method
    }

    /// The host in its URL or else its `Host` header, with no port. It is empty on a tonic channel, which adds the host
    /// later.
    #[must_use]
    pub fn host(&self) -> &'a str {
        self.host
    }

    /// Its path, with no query.
    #[must_use]
    pub fn path(&self) -> &'a str {
        self.path
    }

    /// Its headers.
    #[must_use]
    pub fn headers(&self) -> &'a HeaderMap {
        self.headers
    }
}

impl Hash for HostName<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let name = self.0.strip_suffix('.').unwrap_or(self.0);
        match name.bytes().any(|byte| byte.is_ascii_uppercase()) {
            true => name.to_ascii_lowercase().hash(hasher),
            false => name.hash(hasher),
        }
        self.1.filter(|port| ![80, 443].contains(port)).hash(hasher);
    }
}
