//! What a new link leads to: one server, a node of a cluster, or a proxy.
//!
//! A proxy that spreads keys over servers sends a script to the server of its first key, and checks nothing. A script
//! on several keys would then keep buckets on the wrong servers, each with a stock of its own. So keys share a script
//! only on a server that has shown itself to be a single one. `ASKING` finds that out. It changes nothing, a single
//! server has its own error for it, and a proxy has nowhere to send it.

use super::failure::Failure;
use super::link::{Link, NodeAddress, within};
use redis::{RedisResult, Value};
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ServerKind {
    Single,
    ClusterNode,
    Proxy,
}

/// What an attempt to connect needs to know of the earlier ones.
#[derive(Clone)]
pub(super) struct Probe {
    pub(super) is_proxy: bool,
    /// After an outage, a key that was sent to this server.
    pub(super) stalled_key: Option<String>,
}

impl Probe {
    /// Opens a link that is ready for calls. Each of its steps has the `deadline`.
    pub(super) async fn connect(
        self,
        address: &NodeAddress,
        deadline: Duration,
    ) -> Result<(Link, ServerKind), Failure> {
        let mut link = address.open(deadline).await?;
        let mut kind = ServerKind::Proxy;
        if !self.is_proxy {
            // The ping ends what `ASKING` has begun in a cluster.
            let mut commands = redis::pipe();
            commands.cmd("ASKING").cmd("PING");
            let replies = async { Ok(link.send_packed_commands(&commands, 0, 2).await) };
            kind = kind_of(within(deadline, replies).await?);
            // Some proxies hang up on a command that they do not know.
            if kind == ServerKind::Proxy {
                link = address.open(deadline).await?;
            }
        }
        // A server whose writes are paused still answers a ping, but holds back scripts. So after an outage it must
        // answer one of those too, or each new link would lose more takes. A proxy needs a key to send it on.
        if let Some(key) = self.stalled_key {
            let keys = Vec::from_iter((kind == ServerKind::Proxy).then_some(key));
            let mut script = redis::cmd("EVAL");
            script.arg("return 0").arg(keys.len()).arg(keys);
            let reply =
                async { link.send_packed_command(&script).await.map_err(|it| (&it).into()) };
            within(deadline, reply).await?;
        }
        Ok((link, kind))
    }
}

fn kind_of(replies: RedisResult<Vec<Value>>) -> ServerKind {
    match replies.as_deref() {
        Ok([Value::Okay, ..]) => ServerKind::ClusterNode,
        // A user who may not ask is on a real server. If that is a cluster's, its first reply will say so.
        Ok([Value::ServerError(error), ..])
            if error.code() == "NOPERM"
                || error.details().is_some_and(|it| it.contains("cluster support disabled")) =>
        {
            ServerKind::Single
        }
        _ => ServerKind::Proxy,
    }
}
