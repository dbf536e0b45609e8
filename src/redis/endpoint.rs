//! Where a store's servers are, and how it proves who it is.

use super::credentials::{Fetch, LatestCredentials};
use super::error::RedisError;
use super::link::NodeAddress;
use super::sentinel::Sentinels;
use super::url::{SentinelUrl, parse_sentinel, parse_server};
use std::sync::Arc;

#[derive(Clone)]
pub(super) struct Endpoint {
    pub(super) urls: Vec<String>,
    /// Whether the user has said that the keys are spread over several servers.
    pub(super) is_cluster: bool,
    servers: Vec<NodeAddress>,
    /// The Sentinels, if there are any, and their name for the master.
    sentinels: Vec<NodeAddress>,
    master_name: String,
    #[cfg(feature = "redis-tls")]
    certificates: Certificates,
    credentials: Option<Arc<Fetch>>,
}

/// All of them are PEM.
#[cfg(feature = "redis-tls")]
#[derive(Clone, Default, PartialEq)]
pub(super) struct Certificates {
    pub(super) roots: Option<Vec<u8>>,
    /// A chain and its key.
    pub(super) client: Option<(Vec<u8>, Vec<u8>)>,
}

impl Endpoint {
    pub(super) fn new(urls: Vec<String>, is_cluster: bool) -> Result<Self, RedisError> {
        let invalid = |cause: &str| Err(RedisError::Invalid(cause.into()));
        let mut endpoint = Self {
            urls: urls.clone(),
            is_cluster,
            servers: Vec::new(),
            sentinels: Vec::new(),
            master_name: String::new(),
            #[cfg(feature = "redis-tls")]
            certificates: Certificates::default(),
            credentials: None,
        };
        for url in &urls {
            match parse_sentinel(url)? {
                Some(_) if is_cluster => return invalid("a cluster has no Sentinels"),
                Some(SentinelUrl { sentinels, name, master }) => {
                    endpoint.servers.push(master);
                    endpoint.sentinels = sentinels;
                    endpoint.master_name = name;
                }
                None => endpoint.servers.push(parse_server(url)?),
            }
        }
        if urls.is_empty() {
            return invalid("a cluster needs the URL of at least one node");
        }
        Ok(endpoint)
    }

    pub(super) fn with_credentials(&self, fetch: Arc<Fetch>) -> Result<Self, RedisError> {
        if self.servers.iter().any(|server| server.info.redis_settings().password().is_some()) {
            let cause =
                "the URL's password would do nothing, since a function gives the credentials";
            return Err(RedisError::Invalid(cause.into()));
        }
        Ok(Self { credentials: Some(fetch), ..self.clone() })
    }

    #[cfg(feature = "redis-tls")]
    pub(super) fn with_certificates(
        &self,
        change: impl FnOnce(&mut Certificates),
    ) -> Result<Self, RedisError> {
        use rustls::pki_types::{CertificateDer, pem::PemObject};
        let mut endpoint = self.clone();
        change(&mut endpoint.certificates);
        let Certificates { roots, client } = endpoint.certificates.clone();
        // The client would take text with no certificate in it for an empty list.
        let mut lists = roots.iter().chain(client.iter().map(|(chain, _)| chain));
        if lists.any(|pem| CertificateDer::from_pem_slice(pem).is_err()) {
            let cause = "expected a certificate as PEM, which starts -----BEGIN CERTIFICATE-----";
            return Err(RedisError::Invalid(cause.into()));
        }
        let client_tls = client
            .map(|(client_cert, client_key)| redis::ClientTlsConfig { client_cert, client_key });
        let certificates = redis::TlsCertificates { client_tls, root_cert: roots };
        for address in endpoint.servers.iter_mut().chain(&mut endpoint.sentinels) {
            let client = redis::Client::build_with_tls(address.info.clone(), certificates.clone());
            let client = client.map_err(|error| RedisError::Invalid(error.to_string()))?;
            address.info = client.get_connection_info().clone();
        }
        Ok(endpoint)
    }

    /// Whether one connection would serve for both.
    #[cfg(feature = "_http")]
    pub(super) fn is_same(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|it| it.credentials.as_ref());
        let is_same_function =
            ours.map(|it| Arc::as_ptr(it).addr()) == theirs.map(|it| Arc::as_ptr(it).addr());
        #[cfg(feature = "redis-tls")]
        if self.certificates != other.certificates {
            return false;
        }
        self.urls == other.urls && is_same_function
    }

    /// Starts the tasks that follow the credentials and the master, and gives the servers to begin with.
    pub(super) fn start(self) -> (Vec<NodeAddress>, Option<Sentinels>) {
        let credentials = self.credentials.map(LatestCredentials::start);
        let mut servers = self.servers;
        servers.iter_mut().for_each(|server| server.credentials.clone_from(&credentials));
        let has_sentinels = !self.sentinels.is_empty();
        (servers, has_sentinels.then(|| Sentinels::start(&self.sentinels, &self.master_name)))
    }
}
