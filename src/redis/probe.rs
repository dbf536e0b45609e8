//! Whether a new link leads to a server or to a proxy.
//!
//! A proxy that spreads keys over servers sends a script to the server of its first key, and checks nothing. A script
//! on several keys would then keep buckets on the wrong servers, each with a stock of its own. So keys share a script
//! only where a real server has answered. The question is `ASKING` with an argument too many. A server says just that,
//! before it looks at the user's permissions, and a proxy has nowhere to send the command.

use super::failure::Failure;
use super::link::{Link, NodeAddress, within};
use redis::Value;
use std::time::Duration;

/// What an attempt to connect needs to know of the earlier ones.
#[derive(Clone)]
pub(super) struct LinkProbe {
    pub(super) is_proxy: bool,
    /// After an outage, a key that was sent to this server.
    pub(super) stalled_key: Option<String>,
}

pub(super) struct Connected {
    pub(super) link: Link,
    pub(super) is_proxy: bool,
}

impl LinkProbe {
    /// Opens a link that is ready for calls. Each of its steps has the `deadline`.
    pub(super) async fn connect(
        self,
        address: &NodeAddress,
        deadline: Duration,
    ) -> Result<Connected, Failure> {
        let mut link = address.open(deadline).await?;
        let mut is_proxy = self.is_proxy;
        if !is_proxy && !within(deadline, async { Ok(is_server(&mut link).await) }).await? {
            is_proxy = true;
            // Some proxies hang up on a command that they do not know.
            link = address.open(deadline).await?;
        }
        // A server whose writes are paused still answers a ping, but holds back scripts. So after an outage it must
        // answer one of those too, or each new link would lose more takes. A proxy needs a key to send it on.
        if let Some(key) = self.stalled_key {
            let keys = Vec::from_iter(is_proxy.then_some(key));
            let mut script = redis::cmd("EVAL");
            script.arg("return 0").arg(keys.len()).arg(keys);
            let reply =
                async { link.send_packed_command(&script).await.map_err(|it| (&it).into()) };
            within(deadline, reply).await?;
        }
        Ok(Connected { link, is_proxy })
    }
}

async fn is_server(link: &mut Link) -> bool {
    match link.send_packed_command(redis::cmd("ASKING").arg("?")).await {
        Ok(Value::ServerError(error)) => error.to_string().contains("wrong number of arguments"),
        _ => false,
    }
}
