//! Which node gets a call.
//!
//! A cluster splits its keys into slots, and a node that is asked about a slot which it does not have
//! names the one that does. So the router starts by knowing nothing and learns from those redirects.
//! When a slot's node is down, or knows of none for the slot, the router asks another. That is how it learns of a
//! failover, and gets past a node that has left the cluster.
//!
//! Under Sentinel there is one node, and each new master gets a new one. The old one ends when it has no calls left.

use super::call::Call;
use super::endpoint::Endpoint;
use super::failure::Failure;
use super::node::{self, NodeHandle, Surroundings};
use super::trip::NodeSet;
use crate::limiter::named::Digest;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use tokio::sync::mpsc::UnboundedReceiver;

const SLOTS: u16 = 16_384;

/// Runs until the queue is gone.
pub(super) async fn route(
    mut calls: UnboundedReceiver<Call>,
    endpoint: Endpoint,
    is_sharded: Arc<AtomicBool>,
) {
    let (addresses, sentinels) = endpoint.start();
    let surroundings = Surroundings { is_sharded, sentinels };
    let start = |address| node::start(address, surroundings.clone());
    let mut nodes: Vec<_> = addresses.into_iter().map(start).collect();
    let mut owners = HashMap::new();
    let mut failovers = 0;
    while let Some(mut call) = calls.recv().await {
        if let Some(sentinels) = &surroundings.sentinels
            && std::mem::replace(&mut failovers, sentinels.failovers()) != failovers
        {
            nodes[0] = start(nodes[0].address.clone());
        }
        let key = call.parts[0].key;
        let passed_over = call.trip.passed_over;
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
            None if nodes.len() == 1 && passed_over.count() == 0 => 0,
            None => {
                let Some(index) = best(&nodes, owners.get(&slot(key)).copied(), passed_over) else {
                    call.fail(&Failure::Outage("CLUSTERDOWN no node serves the key".into()));
                    continue;
                };
                // A node that has the slot itself sends no redirect to learn from.
                if passed_over.count() > 0 {
                    owners.insert(slot(key), index);
                }
                index
            }
        };
        call.trip.node = index as u32;
        let _ = nodes[index].inbox.send(call);
    }
}

/// The slot's owner if no node is in better health, and otherwise the first of the healthiest.
fn best(nodes: &[NodeHandle], owner: Option<usize>, passed_over: NodeSet) -> Option<usize> {
    let rank = |index: &usize| (*nodes[*index].health.borrow(), Some(*index) == owner);
    (0..nodes.len()).rev().filter(|index| !passed_over.contains(*index)).max_by_key(rank)
}

/// A key's slot depends only on the text in its braces, which is the digest.
fn slot(key: Digest) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(format!("{key:032x}").as_bytes()) % SLOTS
}
