//! From a URL to an open connection.

use super::error::RedisError;
use super::failure::Failure;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo};

pub(super) type Link = MultiplexedConnection;

/// A server, and how to log in to it.
#[derive(Clone)]
pub(super) struct NodeAddress(ConnectionInfo);

impl NodeAddress {
    pub(super) fn parse(url: &str) -> Result<Self, RedisError> {
        let scheme = url.split(':').next().unwrap_or_default().to_lowercase();
        if !cfg!(feature = "redis-tls") && ["rediss", "valkeys"].contains(&&*scheme) {
            return Err(RedisError::Invalid(format!(
                "a {scheme}:// URL needs atomic-limiter's `redis-tls` feature"
            )));
        }
        let info = url.into_connection_info().map_err(|error| {
            RedisError::Invalid(format!(
                "expected a URL such as redis://127.0.0.1:6379, with any password \
                 percent-encoded: {error}"
            ))
        })?;
        // Naming the library would need one more permission.
        let settings = info.redis_settings().clone().set_skip_set_lib_name();
        let tcp = TcpSettings::default().set_nodelay(true);
        Ok(Self(info.set_redis_settings(settings).set_tcp_settings(tcp)))
    }

    /// Another node of the same cluster, from the `host:port` in a redirect. No host means this one.
    pub(super) fn of_node(&self, node: &str) -> Option<Self> {
        let (new_host, new_port) = node.rsplit_once(':')?;
        let mut place = self.0.addr().clone();
        let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) =
            &mut place
        else {
            return None;
        };
        if !new_host.is_empty() {
            *host = new_host.trim_matches(['[', ']']).into();
        }
        *port = new_port.parse().ok()?;
        Some(Self(self.0.clone().set_addr(place)))
    }

    pub(super) fn is_same_server(&self, other: &Self) -> bool {
        self.0.addr() == other.0.addr()
    }

    /// Gives a link that has answered, since a server that has stopped still accepts connections. It sets
    /// no deadline, on connecting or on any reply.
    ///
    /// A server whose writes are paused still answers a ping, but holds back scripts. So after an outage
    /// it must answer one of those too, or each new link would lose more takes.
    pub(super) async fn connect(self, is_after_outage: bool) -> Result<Link, Failure> {
        #[cfg(feature = "redis-tls")]
        if matches!(self.0.addr(), ConnectionAddr::TcpTls { .. }) {
            check_tls_provider()?;
        }
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let link = async {
            let client = Client::open(self.0)?;
            let mut link = client.get_multiplexed_async_connection_with_config(&config).await?;
            redis::cmd("PING").exec_async(&mut link).await?;
            if is_after_outage {
                link.send_packed_command(redis::cmd("EVAL").arg("return 0").arg(0)).await?;
            }
            Ok(link)
        };
        link.await.map_err(|error| Failure::from(&error))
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
