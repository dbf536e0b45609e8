//! From a server's address to an open connection.

use super::credentials::LatestCredentials;
use super::failure::Failure;
use redis::aio::MultiplexedConnection;
use redis::io::AsyncDNSResolver;
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, RedisFuture};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

pub(super) type Link = MultiplexedConnection;

/// The least time that an attempt to connect is given, once the server's name has been looked up.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// The least time between two such attempts.
pub(super) const PAUSE: Duration = Duration::from_millis(250);

/// A server, and how to log in to it.
#[derive(Clone)]
pub(super) struct NodeAddress {
    pub(super) info: ConnectionInfo,
    /// The host in the user's URL. Its certificate is also good for a node that is known only by its IP address.
    url_host: String,
    pub(super) credentials: Option<LatestCredentials>,
}

/// What a name was found to stand for.
#[derive(Clone)]
struct Sockets(Vec<SocketAddr>);

impl NodeAddress {
    pub(super) fn new(info: ConnectionInfo) -> Self {
        let url_host = host_and_port(&info).map(|(host, _)| host.into()).unwrap_or_default();
        Self { info, url_host, credentials: None }
    }

    /// Another node of the same cluster, from the `host:port` in a redirect. No host means this one.
    pub(super) fn of_node(&self, node: &str) -> Option<Self> {
        let (host, port) = node.rsplit_once(':')?;
        let host = if host.is_empty() { host_and_port(&self.info)?.0 } else { host };
        Some(self.at(host.trim_matches(['[', ']']), port.parse().ok()?))
    }

    /// Another server with the same settings.
    pub(super) fn at(&self, new_host: &str, new_port: u16) -> Self {
        let mut place = self.info.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut place
        {
            *host = new_host.into();
            *port = new_port;
        }
        Self { info: self.info.clone().set_addr(place), ..self.clone() }
    }

    pub(super) fn is_same_server(&self, other: &Self) -> bool {
        self.info.addr() == other.info.addr()
    }

    fn is_tls(&self) -> bool {
        matches!(self.info.addr(), ConnectionAddr::TcpTls { .. })
    }

    /// Gives a link that has logged in and has answered a ping, since a server that has stopped still accepts
    /// connections. The link sets no deadline on a reply.
    ///
    /// The `deadline` leaves out the time to look up the name and to get credentials. Each of those has a limit of
    /// its own, and starting it again would not make it quicker.
    pub(super) async fn open(&self, deadline: Duration) -> Result<Link, Failure> {
        #[cfg(feature = "redis-tls")]
        if self.is_tls() {
            check_tls_provider()?;
        }
        let mut config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        if let Some(credentials) = &self.credentials {
            credentials.wait().await?;
            config = config.set_credentials_provider(credentials.clone());
        }
        let mut under_url_host = None;
        if let Some((host, port)) = host_and_port(&self.info) {
            let sockets = tokio::net::lookup_host((host, port)).await;
            let sockets = sockets.map_err(|error| Failure::from(&error.into()))?;
            config = config.set_dns_resolver(Sockets(sockets.collect()));
            if self.is_tls() && host != self.url_host && host.parse::<IpAddr>().is_ok() {
                under_url_host = Some(self.at(&self.url_host, port));
            }
        }
        let link = within(deadline, async {
            match &under_url_host {
                Some(named) => match named.log_in(&config).await {
                    Err(Failure::TurnedAway(_)) => self.log_in(&config).await,
                    outcome => outcome,
                },
                None => self.log_in(&config).await,
            }
        });
        let link = link.await;
        if let (Some(credentials), Err(Failure::TurnedAway(_))) = (&self.credentials, &link) {
            credentials.doubt();
        }
        link
    }

    async fn log_in(&self, config: &AsyncConnectionConfig) -> Result<Link, Failure> {
        let link = async {
            let client = Client::open(self.info.clone())?;
            let mut link = client.get_multiplexed_async_connection_with_config(config).await?;
            redis::cmd("PING").exec_async(&mut link).await?;
            Ok(link)
        };
        link.await.map_err(|error| Failure::from(&error))
    }
}

impl AsyncDNSResolver for Sockets {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _host: &'b str,
        _port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async { Ok(Box::new(self.0.iter().copied()) as Box<_>) })
    }
}

/// Waits for an answer, and takes the lack of one for an outage.
pub(super) async fn within<T>(
    deadline: Duration,
    answer: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    tokio::time::timeout(deadline, answer).await.unwrap_or_else(|_| Err(Failure::silence(deadline)))
}

fn host_and_port(info: &ConnectionInfo) -> Option<(&str, u16)> {
    match info.addr() {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
            Some((host, *port))
        }
        _ => None,
    }
}

/// Rustls uses the provider that the program has installed, or else the only one that is compiled in.
/// Its one way to say that there is neither is a panic.
#[cfg(feature = "redis-tls")]
#[allow(deprecated, reason = "it is the call that the Redis client is about to make")]
fn check_tls_provider() -> Result<(), Failure> {
    use std::sync::LazyLock;
    static HAS_ONE_BUILT_IN: LazyLock<bool> =
        LazyLock::new(|| std::panic::catch_unwind(rustls::ClientConfig::builder).is_ok());
    if rustls::crypto::CryptoProvider::get_default().is_some() || *HAS_ONE_BUILT_IN {
        return Ok(());
    }
    let cause = "TLS needs a crypto provider: depend on rustls with either its `ring` or its \
                 `aws_lc_rs` feature, or call CryptoProvider::install_default";
    Err(Failure::TurnedAway(cause.into()))
}
