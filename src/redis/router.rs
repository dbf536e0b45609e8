//! Which node gets a call.
//!
//! A cluster splits its keys into slots, and a node that is asked about a slot which it does not have
//! names the one that does. So the router starts by knowing nothing and learns from those redirects.
//! When a slot's node is down it asks another, which is how it learns of a failover.

use super::call::Call;
use super::link::NodeAddress;
use super::node::{self, NodeHandle};
use crate::limiter::named::Digest;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use tokio::sync::mpsc::UnboundedReceiver;

const SLOTS: u16 = 16_384;

/// Runs until the queue is gone.
pub(super) async fn route(
    mut calls: UnboundedReceiver<Call>,
    addresses: Vec<NodeAddress>,
    is_cluster: Arc<AtomicBool>,
) {
    let start = |address| node::start(address, is_cluster.clone());
    let mut nodes: Vec<_> = addresses.into_iter().map(start).collect();
    let mut owners = HashMap::new();
    while let Some(call) = calls.recv().await {
        let key = call.parts[0].key;
        let index = match &call.trip.redirect {
            Some(redirect) => {
                let known =
                    nodes.iter().position(|it| it.address.is_same_server(&redirect.address));
                let index = known.unwrap_or_else(|| {
                    nodes.push(start(redirect.address.clone()));
                    nodes.len() - 1
                });
                if !redirect.is_asking {
                    owners.insert(slot(key), index);
                }
                index
            }
            None if nodes.len() == 1 => 0,
            None => best(&nodes, owners.get(&slot(key)).copied()),
        };
        let _ = nodes[index].inbox.send(call);
    }
}

/// The slot's owner if no node is in better health, and otherwise the first of the healthiest.
fn best(nodes: &[NodeHandle], owner: Option<usize>) -> usize {
    let rank = |index: &usize| (*nodes[*index].health.borrow(), Some(*index) == owner);
    (0..nodes.len()).rev().max_by_key(rank).unwrap_or(0)
}

/// A key's slot depends only on the text in its braces, which is the digest.
fn slot(key: Digest) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(format!("{key:032x}").as_bytes()) % SLOTS
}
