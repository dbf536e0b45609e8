//! The start of a request, whichever framework it came from.

use super::grpc::{self, Likeness};
#[cfg(feature = "tower")]
use axum::extract::{NestedPath, OriginalUri};
use http::header::CONTENT_TYPE;
use http::{Extensions, HeaderMap, HeaderName, Method, Uri};

#[derive(Clone, Copy)]
pub(crate) enum Head<'a> {
    Http(&'a Method, &'a Uri, &'a HeaderMap, &'a Extensions),
    #[cfg(feature = "actix")]
    Actix(&'a actix_web::HttpRequest),
}

impl<'a> Head<'a> {
    #[inline(always)]
    pub(crate) fn of<B>(request: &'a http::Request<B>) -> Self {
        Self::Http(request.method(), request.uri(), request.headers(), request.extensions())
    }

    /// The method as it was sent.
    #[inline]
    pub(crate) fn method(&self) -> &'a str {
        match *self {
            Self::Http(method, ..) => method.as_str(),
            #[cfg(feature = "actix")]
            Self::Actix(request) => request.method().as_str(),
        }
    }

    /// The whole path, as the router first read it.
    #[inline]
    pub(super) fn path(&self) -> &'a str {
        match *self {
            #[cfg(feature = "tower")]
            Self::Http(_, uri, _, extensions) => {
                extensions.get().map_or(uri, |OriginalUri(whole)| whole).path()
            }
            #[cfg(not(feature = "tower"))]
            Self::Http(_, uri, ..) => uri.path(),
            #[cfg(feature = "actix")]
            Self::Actix(request) => request.match_info().as_str(),
        }
    }

    /// The whole path as it now is, if middleware has changed it since it was `first`. axum keeps the path as it
    /// came, and shows a nested router only the end of it.
    #[cfg(feature = "tower")]
    pub(super) fn rewritten_path(&self, first: &str) -> Option<String> {
        let (end, extensions) = match *self {
            Self::Http(_, uri, _, extensions) if uri.path() != first => (uri.path(), extensions),
            _ => return None,
        };
        let nest = extensions.get().map_or("", NestedPath::as_str).trim_end_matches('/');
        // A prefix with a parameter is read from as many segments of the first path.
        let slash = first.match_indices('/').nth(nest.matches('/').count());
        let filled_in = &first[..slash.map_or(first.len(), |(place, _)| place)];
        let prefix = if nest.contains('{') { filled_in } else { nest };
        // axum shows a bare prefix to the nested router as "/", which is no rewrite.
        let is_root = end == "/" && first == prefix;
        (!is_root && first.strip_prefix(prefix) != Some(end)).then(|| [prefix, end].concat())
    }

    #[cfg(not(feature = "tower"))]
    pub(super) fn rewritten_path(&self, _first: &str) -> Option<String> {
        None
    }

    pub(super) fn query(&self) -> Option<&'a str> {
        match *self {
            Self::Http(_, uri, ..) => uri.query(),
            #[cfg(feature = "actix")]
            Self::Actix(request) => request.uri().query(),
        }
    }

    /// A header's first value.
    #[inline]
    pub(super) fn header<N>(&self, name: N) -> Option<&'a [u8]>
    where
        N: http::header::AsHeaderName + AsRef<str>,
    {
        Some(match *self {
            Self::Http(_, _, headers, _) => headers.get(name)?.as_bytes(),
            #[cfg(feature = "actix")]
            Self::Actix(request) => request.headers().get(name.as_ref())?.as_bytes(),
        })
    }

    /// Lends the lines of a header to `read`, from the last to the first.
    pub(super) fn read_backwards<T>(
        &self,
        name: &HeaderName,
        read: impl FnOnce(&mut dyn Iterator<Item = &'a [u8]>) -> T,
    ) -> T {
        match *self {
            Self::Http(_, _, headers, _) => {
                read(&mut headers.get_all(name).iter().rev().map(AsRef::as_ref))
            }
            #[cfg(feature = "actix")]
            Self::Actix(request) => {
                read(&mut request.headers().get_all(name.as_str()).rev().map(AsRef::as_ref))
            }
        }
    }

    pub(super) fn extension<T: Clone + Send + Sync + 'static>(&self) -> Option<T> {
        match *self {
            Self::Http(.., extensions) => extensions.get().cloned(),
            #[cfg(feature = "actix")]
            Self::Actix(request) => actix_web::HttpMessage::extensions(request).get().cloned(),
        }
    }

    /// Its media type, if that is some flavour of gRPC.
    pub(crate) fn grpc_type(&self) -> Option<&'a str> {
        self.header(CONTENT_TYPE).and_then(grpc::media_type)
    }

    /// Whether a gRPC service might run it. tonic looks at neither the method nor the content type, so the path
    /// alone can be enough.
    pub(super) fn may_be_grpc(&self, path: &str) -> bool {
        self.grpc_type().is_some()
            || match grpc::likeness(path) {
                Likeness::None => false,
                Likeness::Possible | Likeness::Likely => self.is_from_tonic(),
                Likeness::Certain => true,
            }
    }

    /// Whether tonic is all but sure to run it as a call. Its server can have plain routes too.
    pub(super) fn is_call_on_tonic(&self) -> bool {
        self.is_from_tonic()
            && (self.grpc_type().is_some() || grpc::likeness(self.path()) >= Likeness::Likely)
    }

    /// Whether tonic's own server took it in.
    #[cfg(feature = "tonic")]
    fn is_from_tonic(&self) -> bool {
        use tonic::transport::server;
        #[cfg(unix)]
        if self.extension::<server::UdsConnectInfo>().is_some() {
            return true;
        }
        self.extension::<server::TcpConnectInfo>().is_some()
    }

    #[cfg(not(feature = "tonic"))]
    fn is_from_tonic(&self) -> bool {
        false
    }
}
