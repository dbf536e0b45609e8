//! What has happened to a call so far, on its way to a server.

use super::link::NodeAddress;
use std::time::Instant;

#[derive(Default)]
pub(super) struct Trip {
    /// When it first came back with no answer.
    pub(super) troubled_since: Option<Instant>,
    /// How many times that has happened.
    pub(super) retries: u32,
    /// The router's number for the node that has it, and for those that knew of no node for its key.
    pub(super) node: u32,
    pub(super) passed_over: NodeSet,
    /// Where a cluster said to send it.
    pub(super) redirect: Option<Box<Redirect>>,
    /// The id of the key that stops it from being applied twice, once it has been sent.
    pub(super) marker: Option<u64>,
    /// Its slot is moving between nodes, so that a marker cannot go with it.
    pub(super) goes_unmarked: bool,
    /// It shares a script only with calls on the same key.
    pub(super) goes_apart: bool,
    /// It has been sent, and the server has not replied.
    pub(super) is_in_flight: bool,
    /// It was sent once, and no reply to that came in time.
    pub(super) may_have_run: bool,
    /// The node that has it has sent it again already, after a link closed.
    pub(super) is_repeat: bool,
    pub(super) has_failed: bool,
}

/// Nodes whose numbers are 64 apart count as one, which keeps a call small.
#[derive(Clone, Copy, Default)]
pub(super) struct NodeSet(u64);

pub(super) struct Redirect {
    pub(super) address: NodeAddress,
    /// The slot is still moving, so only this call should go there.
    pub(super) is_asking: bool,
}

impl Trip {
    pub(super) fn is_asking(&self) -> bool {
        self.redirect.as_ref().is_some_and(|redirect| redirect.is_asking)
    }
}

impl NodeSet {
    pub(super) fn add(&mut self, node: u32) {
        self.0 |= 1 << (node % 64);
    }

    pub(super) fn contains(self, node: usize) -> bool {
        self.0 & (1 << (node % 64)) != 0
    }

    pub(super) fn count(self) -> u32 {
        self.0.count_ones()
    }
}
