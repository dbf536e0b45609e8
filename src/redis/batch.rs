//! Calls that go to a server together, and their replies.

use super::call::{Call, RETRY_TIME, SpentMarker};
use super::failure::Failure;
use super::link::Link;
use super::script::Script;
use redis::{RedisResult, Value};
use std::collections::HashMap;
use std::pin::Pin;
use std::task::{Context, Poll};

/// One reply for each script, unless the link closed first.
pub(super) type Replies = RedisResult<Vec<Value>>;

/// A batch that is in flight. It is sent when it is first polled.
pub(super) struct Batch {
    pub(super) scripts: Vec<Script>,
    replies: Pin<Box<dyn Future<Output = Replies> + Send>>,
    arrived: Option<Replies>,
}

impl Batch {
    /// With `sends_source`, it also leaves the script on the server. It deletes the `spent_markers` on its way.
    pub(super) fn new(
        calls: Vec<Call>,
        spent_markers: Vec<SpentMarker>,
        mut link: Link,
        is_sharded: bool,
        sends_source: bool,
    ) -> Self {
        let mut scripts = group(calls, is_sharded);
        let (mut commands, mut places) = (redis::pipe(), Vec::new());
        for script in &mut scripts {
            if script.calls().any(|call| call.trip.is_asking()) {
                commands.cmd("ASKING");
            }
            let command = script.command(sends_source && places.is_empty());
            places.push(commands.len());
            commands.add_command(command);
            script.calls().for_each(|call| call.trip.is_in_flight = true);
        }
        if is_sharded {
            // Behind a proxy, a marker is on the server of its bucket, and only a script can be sent there.
            for SpentMarker { key, bucket_key } in &spent_markers {
                let delete = "return redis.call('DEL', KEYS[2])";
                commands.cmd("EVAL").arg(delete).arg(2).arg(bucket_key).arg(key);
            }
        } else if !spent_markers.is_empty() {
            commands.cmd("DEL").arg(Vec::from_iter(spent_markers.iter().map(|it| &it.key)));
        }
        let replies = Box::pin(async move {
            let mut replies = link.send_packed_commands(&commands, 0, commands.len()).await?;
            Ok(places.into_iter().map(|place| std::mem::take(&mut replies[place])).collect())
        });
        Self { scripts, replies, arrived: None }
    }

    pub(super) fn calls(&mut self) -> impl Iterator<Item = &mut Call> {
        self.scripts.iter_mut().flat_map(Script::calls)
    }

    /// Moves it on. Its replies are kept for [`take_replies`](Self::take_replies).
    pub(super) fn poll(&mut self, context: &mut Context<'_>) {
        if self.arrived.is_none()
            && let Poll::Ready(replies) = self.replies.as_mut().poll(context)
        {
            self.arrived = Some(replies);
        }
    }

    pub(super) fn take_replies(&mut self) -> Option<Replies> {
        self.arrived.take()
    }

    /// Listens on for the replies after the callers have been told that there are none. If the server
    /// was only slow, this gives their takes back.
    pub(super) async fn abandon(mut self, failure: Failure) {
        self.calls().for_each(|call| call.fail(&failure));
        let replies = match self.arrived {
            Some(replies) => Ok(replies),
            None => tokio::time::timeout(RETRY_TIME, self.replies).await,
        };
        let replies = replies.into_iter().flatten().flatten();
        self.scripts
            .into_iter()
            .zip(replies)
            .for_each(|(script, reply)| script.answer(reply, drop));
    }
}

/// Puts calls in one script if they can be. A cluster or a proxy needs a script for each key.
fn group(calls: Vec<Call>, is_sharded: bool) -> Vec<Script> {
    let (mut scripts, mut places) = (Vec::new(), HashMap::<_, _, ahash::RandomState>::default());
    let count = calls.len();
    // If only some went apart, a later call on a key could overtake an earlier one.
    let goes_apart = is_sharded || calls.iter().any(|call| call.trip.goes_apart);
    for call in calls {
        let kind = goes_apart.then(|| (call.parts[0].bucket_id(), call.trip.is_asking()));
        let place = *places.entry(kind).or_insert_with(|| {
            scripts.push(Script::with_capacity(if goes_apart { 1 } else { count }));
            scripts.len() - 1
        });
        scripts[place].push(call);
    }
    scripts
}
