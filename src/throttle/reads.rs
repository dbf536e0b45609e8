//! Paying for bytes that are read.
//!
//! They are read first, since paying first would mean waiting for bytes that may never come. They go
//! straight into the caller's buffer, and are copied aside only if the call ends before they are paid for.

use super::bytes::{error, no_limits};
use super::handle::Handle;
use crate::limiter::Refused;
use crate::limiter::pieces::Pieces;
use std::collections::VecDeque;
use std::io::{self, Read, SeekFrom};
#[cfg(feature = "_async")]
use std::task::{Context, Poll, ready};

/// The most that is read ahead of its tokens.
const MAX_READ: usize = 64 * 1024;

pub(super) struct Reads {
    pub(super) pieces: Pieces<Handle>,
    /// It has no memory while it is empty.
    unpaid: VecDeque<u8>,
}

impl Reads {
    pub(super) fn new() -> Self {
        Self { pieces: no_limits(), unpaid: VecDeque::new() }
    }

    pub(super) fn is_limited(&self) -> bool {
        self.pieces.buckets().next().is_some()
    }

    /// How much of a buffer to offer the inner reader. It is a byte or more even if a total is spent, so
    /// that the end of the input is not taken for an error.
    pub(super) fn room(&self, buffer: usize) -> usize {
        self.pieces.size(buffer.min(MAX_READ) as u64) as usize
    }

    pub(super) fn read(&mut self, inner: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.is_limited() {
            return inner.read(buffer);
        }
        let room = self.room(buffer.len());
        let fetched = if self.unpaid.is_empty() { inner.read(&mut buffer[..room])? } else { 0 };
        let (size, wanted) = self.next_piece(fetched, room, buffer.len());
        let paid = self.pieces.pay(size, wanted);
        self.hand_over(paid, &mut buffer[..room], fetched)
    }

    /// `buffer` is the [`room`](Self::room) in the caller's buffer, whose whole length is `offered`.
    #[cfg(feature = "_async")]
    pub(super) fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        (buffer, offered): (&mut [u8], usize),
        read: impl FnOnce(&mut Context<'_>, &mut [u8]) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let fetched = if self.unpaid.is_empty() { ready!(read(context, buffer))? } else { 0 };
        let (size, wanted) = self.next_piece(fetched, buffer.len(), offered);
        // The caller may come back with a smaller buffer than it started to wait for.
        self.pieces.leave_if_above(buffer.len() as u64);
        let Poll::Ready(paid) = self.pieces.poll_pay(context, |_| size, wanted) else {
            self.unpaid.extend(&buffer[..fetched]);
            return Poll::Pending;
        };
        Poll::Ready(self.hand_over(paid, buffer, fetched))
    }

    /// The room for a task's read, which is at least the piece that it is waiting for if that fits.
    #[cfg(feature = "_async")]
    pub(super) fn room_for_task(&self, buffer: usize) -> usize {
        let waiting = self.pieces.waiting_for().map(|size| size as usize);
        waiting.filter(|size| *size <= buffer).unwrap_or_else(|| self.room(buffer))
    }

    pub(super) fn read_ahead(&self) -> u64 {
        self.unpaid.len() as u64
    }

    /// The seek that the inner value must make, which is ahead by the bytes that are still here.
    pub(super) fn inner_seek(&self, position: SeekFrom) -> SeekFrom {
        match position {
            SeekFrom::Current(by) => SeekFrom::Current(by.saturating_sub(self.read_ahead() as i64)),
            position => position,
        }
    }

    /// Drops the bytes that were read ahead, once a seek has made them stale.
    pub(super) fn discard(&mut self) {
        self.unpaid = VecDeque::new();
        self.pieces.leave();
    }

    /// The size of the piece to pay for, and how many bytes the caller could have had. A read that filled
    /// its room may have left more.
    fn next_piece(&self, fetched: usize, room: usize, offered: usize) -> (u64, u64) {
        let size = room.min(fetched + self.unpaid.len());
        (size as u64, if size == room { offered } else { size } as u64)
    }

    /// Leaves the bytes that are paid for at the start of `buffer`, and keeps the rest of those `fetched`.
    fn hand_over(
        &mut self,
        paid: Result<u64, Refused>,
        buffer: &mut [u8],
        fetched: usize,
    ) -> io::Result<usize> {
        let size = *paid.as_ref().unwrap_or(&0) as usize;
        if fetched > 0 {
            self.unpaid.extend(&buffer[size..fetched]);
        } else {
            self.unpaid.read_exact(&mut buffer[..size])?;
            if self.unpaid.is_empty() {
                self.unpaid = VecDeque::new();
            }
        }
        paid.map(|_| size).map_err(|refused| error(&self.pieces, refused))
    }
}
