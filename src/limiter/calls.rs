//! The calls that every bucket has, written once for a limiter, a key, and a keyed limiter with a key in front.

/// Defines those calls in an `impl` block. It is given the bucket as a closure of `self`, and of the argument
/// that a keyed limiter puts in front.
macro_rules! bucket_calls {
    (|$self:ident $(, $key:ident: &$Q:ident)?| $bucket:expr) => {
        /// Takes `n` tokens now, or none. On a limiter, or a key that is held, it takes no lock and cannot panic. It
        /// allocates nothing either, but for a thread's first call on a keyed limiter and a call that sweeps.
        ///
        /// # Errors
        /// If the tokens are not there. A take of zero is refused only in debt or in a pause.
        #[inline(always)]
        pub fn try_acquire$(<$Q>)?(&$self, $($key: &$Q,)? n: u64) -> Result<$crate::Status, $crate::Denied>
        $(where K: Borrow<$Q>, $Q: Hash + Eq + ToOwned<Owned = K> + ?Sized)?
        {
            $bucket.take(n).map(|(status, _)| status)
        }

        /// Takes as many of `n` tokens as there are, and returns how many that was.
        pub fn acquire_up_to$(<$Q>)?(&$self, $($key: &$Q,)? n: u64) -> u64
        $(where K: Borrow<$Q>, $Q: Hash + Eq + ToOwned<Owned = K> + ?Sized)?
        {
            $bucket.adjust($crate::bucket::Operation::TakeUpTo(n))
        }

        /// Charges for work that is already done. The bucket may go into debt by up to one burst, and
        /// refuses every take until that has refilled. Returns the tokens that it could *not* charge.
        pub fn charge$(<$Q>)?(&$self, $($key: &$Q,)? n: u64) -> u64
        $(where K: Borrow<$Q>, $Q: Hash + Eq + ToOwned<Owned = K> + ?Sized)?
        {
            n - $bucket.adjust($crate::bucket::Operation::Charge(n))
        }

        /// Looks at the bucket. This takes nothing, and stores no key.
        #[must_use]
        pub fn status$(<$Q>)?(&$self $(, $key: &$Q)?) -> $crate::Status
        $(where K: Borrow<$Q>, $Q: Hash + Eq + ToOwned<Owned = K> + ?Sized)?
        {
            $bucket.status_for(0)
        }

        /// Gives `n` tokens back, stopping at the burst.
        pub fn refund$(<$Q>)?(&$self, $($key: &$Q,)? n: u64)
        $(where K: Borrow<$Q>, $Q: Hash + Eq + ToOwned<Owned = K> + ?Sized)?
        {
            $bucket.give($crate::bucket::Operation::Refund(n));
        }

        /// Fills the bucket, ends any pause, and forgives any debt and what it used under earlier quotas.
        pub fn reset$(<$Q>)?(&$self $(, $key: &$Q)?)
        $(where K: Borrow<$Q>, $Q: Hash + Eq + ToOwned<Owned = K> + ?Sized)?
        {
            let bucket = $bucket;
            bucket.forget_past();
            let gained = bucket.adjust($crate::bucket::Operation::Refund(u64::MAX));
            bucket.change_gate(&$crate::bucket::Gate::resumed);
            bucket.tell_line(gained);
        }

        /// Lets nothing pass for this long, as when a server answers with `Retry-After`.
        ///
        /// Retry times include the pause, and waiters keep their places. The bucket refills meanwhile, up
        /// to its burst, and [`charge`](Self::charge) and [`refund`](Self::refund) work as usual. A pause
        /// lasts through a change of quota, and a shorter one never cuts it. A paused key is among the last that a
        /// limiter at its cap replaces. A new key that finds no room is not paused, and is refused for want of room.
        pub fn pause_for$(<$Q>)?(&$self, $($key: &$Q,)? duration: std::time::Duration)
        $(where K: Borrow<$Q>, $Q: Hash + Eq + ToOwned<Owned = K> + ?Sized)?
        {
            if duration.is_zero() {
                return;
            }
            let bucket = $bucket;
            let end = bucket.stopwatch().elapsed().saturating_add($crate::quota::nanos(duration));
            bucket.change_gate(&|gate| gate.paused_until(end));
            bucket.tell_line(0);
        }

        /// Ends any pause now. Unlike [`reset`](Self::reset), it gives no tokens.
        pub fn resume$(<$Q>)?(&$self $(, $key: &$Q)?)
        $(where K: Borrow<$Q>, $Q: Hash + Eq + ToOwned<Owned = K> + ?Sized)?
        {
            let bucket = $bucket;
            bucket.change_gate(&$crate::bucket::Gate::resumed);
            bucket.tell_line(0);
        }

        /// Waits for `n` tokens, first in first out. Each key has a line of its own.
        ///
        /// The first in line has its tokens held, so [`try_acquire`](Self::try_acquire) cannot starve it. If
        /// nobody is in line and the tokens are there, this is a plain take. It then still yields to tokio now and
        /// then, so a loop of such calls lets other tasks run.
        ///
        /// # Cancel safety
        /// Dropping the future gives up its place in line and costs no tokens.
        ///
        /// A future that is kept but not polled keeps its place, and
        /// [stops nobody](crate::manual::guide#a-waiter-that-is-late).
        ///
        /// # Errors
        /// As soon as no wait would help. [`Denied::reason`](crate::Denied::reason) says why.
        ///
        /// # Panics
        /// If it must sleep in a tokio runtime that has no timer, or anywhere else without the `futures`
        /// feature.
        #[cfg(feature = "_async")]
        #[inline]
        #[allow(clippy::needless_lifetimes, reason = "a key in front shares it")]
        pub fn acquire<'w $(, $Q)?>(&'w $self, $($key: &'w $Q,)? n: u64)
            -> impl Future<Output = Result<$crate::Status, $crate::Denied>>
        $(where K: Borrow<$Q>, $Q: Hash + Eq + ToOwned<Owned = K> + ?Sized)?
        {
            $crate::limiter::acquire::Acquire::new($bucket, n, None)
        }

        /// [`acquire`](Self::acquire) with a deadline, `timeout` from its first poll.
        ///
        /// # Cancel safety
        /// As [`acquire`](Self::acquire).
        ///
        /// # Errors
        /// As soon as it is clear that the deadline cannot be met, which is usually at once.
        #[cfg(feature = "_async")]
        #[inline]
        #[allow(clippy::needless_lifetimes, reason = "a key in front shares it")]
        pub fn acquire_timeout<'w $(, $Q)?>(&'w $self, $($key: &'w $Q,)? n: u64, timeout: std::time::Duration)
            -> impl Future<Output = Result<$crate::Status, $crate::Denied>>
        $(where K: Borrow<$Q>, $Q: Hash + Eq + ToOwned<Owned = K> + ?Sized)?
        {
            $crate::limiter::acquire::Acquire::new($bucket, n, Some(timeout))
        }

        /// Waits for any number of tokens, even more than the burst. It pays in pieces at the quota's rate,
        /// and each piece waits its turn, so other callers pass in between.
        ///
        /// # Cancel safety
        /// Dropping the future gives back what has not refilled of the pieces that it has paid.
        ///
        /// # Errors
        /// As soon as the rest can never be paid, as when a total has too few or the quota is zero.
        #[cfg(feature = "_async")]
        pub async fn acquire_in_pieces$(<$Q>)?(&$self, $($key: &$Q,)? n: u64)
            -> Result<$crate::Status, $crate::Denied>
        $(where K: Borrow<$Q>, $Q: Hash + Eq + ToOwned<Owned = K> + ?Sized)?
        {
            let mut take = $crate::limiter::long_take::LongTake::of($bucket, n);
            std::future::poll_fn(|context| take.poll(context)).await
        }

        /// Blocks this thread until it has `n` tokens, first in first out. Threads and tasks share one
        /// line, with the same rules.
        ///
        /// # Errors
        /// As soon as no wait would help. [`Denied::reason`](crate::Denied::reason) says why.
        #[inline]
        pub fn acquire_blocking$(<$Q>)?(&$self, $($key: &$Q,)? n: u64) -> Result<$crate::Status, $crate::Denied>
        $(where K: Borrow<$Q>, $Q: Hash + Eq + ToOwned<Owned = K> + ?Sized)?
        {
            $crate::limiter::acquire::block($bucket, n, None)
        }

        /// [`acquire_blocking`](Self::acquire_blocking) with a deadline, `timeout` from now.
        ///
        /// # Errors
        /// As soon as it is clear that the deadline cannot be met, which is usually at once.
        pub fn acquire_blocking_timeout$(<$Q>)?(&$self, $($key: &$Q,)? n: u64, timeout: std::time::Duration)
            -> Result<$crate::Status, $crate::Denied>
        $(where K: Borrow<$Q>, $Q: Hash + Eq + ToOwned<Owned = K> + ?Sized)?
        {
            $crate::limiter::acquire::block($bucket, n, Some(timeout))
        }

        /// Blocks this thread until it has paid for any number of tokens, even more than the burst. It pays in
        /// pieces at the quota's rate, and other callers pass in between.
        ///
        /// # Errors
        /// As soon as the rest can never be paid, as when a total has too few or the quota is zero.
        pub fn acquire_in_pieces_blocking$(<$Q>)?(&$self, $($key: &$Q,)? n: u64)
            -> Result<$crate::Status, $crate::Denied>
        $(where K: Borrow<$Q>, $Q: Hash + Eq + ToOwned<Owned = K> + ?Sized)?
        {
            $crate::limiter::long_take::LongTake::of($bucket, n).block()
        }
    };
}

pub(super) use bucket_calls;
