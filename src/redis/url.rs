//! Reading a store's URL. No error quotes it, since it may hold a password.

use super::error::RedisError;
use super::link::NodeAddress;
use redis::IntoConnectionInfo;
use redis::io::tcp::{TcpSettings, socket2::TcpKeepalive};
use std::time::Duration;

/// How long a link may be idle before the system checks it. Load balancers forget one after a minute or more.
const KEEPALIVE: Duration = Duration::from_secs(30);

const SENTINEL_PORT: u16 = 26_379;
const MAX_SENTINELS: usize = 32;

/// What a URL with `+sentinel` in its scheme says.
pub(super) struct SentinelUrl {
    pub(super) sentinels: Vec<NodeAddress>,
    pub(super) name: String,
    /// The master's settings, at an address that is yet to be replaced.
    pub(super) master: NodeAddress,
}

pub(super) fn parse_server(url: &str) -> Result<NodeAddress, RedisError> {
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
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
    let tcp = TcpSettings::default().set_nodelay(true).set_keepalive(keepalive);
    Ok(NodeAddress::new(info.set_redis_settings(settings).set_tcp_settings(tcp)))
}

/// It gives `None` for a URL of another scheme.
pub(super) fn parse_sentinel(url: &str) -> Result<Option<SentinelUrl>, RedisError> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let scheme = scheme.to_lowercase();
    let Some(scheme) = scheme.strip_suffix("+sentinel") else { return Ok(None) };
    let invalid = |cause: &str| {
        RedisError::Invalid(format!(
            "{cause}; expected redis+sentinel://HOST:PORT,HOST:PORT/NAME, with any password percent-encoded"
        ))
    };
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let (name, database) = path.split_once('/').unwrap_or((path, ""));
    if name.is_empty() || path.contains(['@', '#']) {
        return Err(invalid("the URL does not end in the master's name"));
    }
    let hosts: Vec<_> = hosts.split(',').map(str::trim).filter(|it| !it.is_empty()).collect();
    if !(1..=MAX_SENTINELS).contains(&hosts.len()) {
        return Err(invalid(&format!("the URL must list 1 to {MAX_SENTINELS} Sentinels")));
    }
    let [mut user, mut password, mut protocol] = [""; 3];
    for setting in query.split('&').filter(|it| !it.is_empty()) {
        match setting.split_once('=') {
            Some(("sentinel_username", value)) => user = value,
            Some(("sentinel_password", value)) => password = value,
            Some(("protocol", _)) => protocol = setting,
            _ => {
                let cause = "its settings can be sentinel_username, sentinel_password and protocol";
                return Err(invalid(cause));
            }
        }
    }
    if password.is_empty() && !user.is_empty() {
        return Err(invalid("sentinel_username needs sentinel_password"));
    }
    let sentinel = |host: &&str| {
        let has_port = host.contains(':') && !host.ends_with(']');
        let port = if has_port { String::new() } else { format!(":{SENTINEL_PORT}") };
        parse_server(&format!("{scheme}://{user}:{password}@{host}{port}"))
    };
    Ok(Some(SentinelUrl {
        sentinels: hosts.iter().map(sentinel).collect::<Result<_, _>>()?,
        name: name.into(),
        master: parse_server(&format!("{scheme}://{login}{}/{database}?{protocol}", hosts[0]))?,
    }))
}
