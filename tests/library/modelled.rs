//! Each limiter in this process, against the model.

use crate::series::{self, Call, Calls, START, Subject};
#[cfg(feature = "keyed")]
use atomic_limiter::KeyedLimiter;
use atomic_limiter::{Clock, Quota, RateLimiter, Status};
use futures_util::FutureExt;
use std::time::{Duration, UNIX_EPOCH};

enum Kind {
    Direct(Box<RateLimiter>),
    #[cfg(feature = "keyed")]
    Common(Box<KeyedLimiter<u8>>),
    /// It goes back to the common quota whenever that is the one wanted.
    #[cfg(feature = "keyed")]
    Own(Box<KeyedLimiter<u8>>),
}

/// One bucket, and a way to change its quota.
pub struct Rig {
    kind: Kind,
    pub clock: Clock,
    date: Duration,
    /// With this, about every other wait has a restart in it.
    #[cfg_attr(not(feature = "serde"), allow(dead_code))]
    restarts: Option<fastrand::Rng>,
}

macro_rules! on_bucket {
    ($rig:expr, $($call:tt)*) => {
        match &$rig.kind {
            Kind::Direct(limiter) => limiter.$($call)*,
            #[cfg(feature = "keyed")]
            Kind::Common(keys) | Kind::Own(keys) => keys.key(&0).$($call)*,
        }
    };
}

pub const KINDS: usize = if cfg!(feature = "keyed") { 3 } else { 1 };

impl Rig {
    pub fn new(kind: usize, quota: Quota, date: Duration, restarts: Option<fastrand::Rng>) -> Self {
        let clock = Clock::manual_at(UNIX_EPOCH + date);
        let kind = match kind {
            #[cfg(feature = "keyed")]
            1 => Kind::Common(KeyedLimiter::with_clock(quota, clock.clone()).into()),
            #[cfg(feature = "keyed")]
            2 => Kind::Own(KeyedLimiter::with_clock(quota, clock.clone()).into()),
            _ => Kind::Direct(RateLimiter::with_clock(quota, clock.clone()).into()),
        };
        Self { kind, clock, date, restarts }
    }

    /// Saves it, and so much later restores that into a new limiter on a new clock.
    #[cfg(feature = "serde")]
    pub fn restart(&mut self, time: Duration) {
        self.date += time;
        self.clock = Clock::manual_at(UNIX_EPOCH + self.date);
        match &mut self.kind {
            Kind::Direct(limiter) => {
                let new = RateLimiter::with_clock(limiter.quota(), self.clock.clone());
                new.restore(&limiter.save()).unwrap();
                **limiter = new;
            }
            #[cfg(feature = "keyed")]
            Kind::Common(keys) | Kind::Own(keys) => {
                let new = KeyedLimiter::with_clock(keys.quota(), self.clock.clone());
                new.restore(&keys.save().unwrap()).unwrap();
                **keys = new;
            }
        }
    }
}

impl Subject for Rig {
    fn is_lazy(&self) -> bool {
        false
    }

    fn calls(&self) -> Calls {
        Calls::OfALimiter
    }

    async fn set_quota(&mut self, quota: Quota) {
        match &self.kind {
            Kind::Direct(limiter) => limiter.set_quota(quota),
            #[cfg(feature = "keyed")]
            Kind::Common(keys) => keys.set_quota(quota),
            #[cfg(feature = "keyed")]
            Kind::Own(keys) => keys.set_key_quota(&0, (quota != keys.quota()).then_some(quota)),
        }
    }

    async fn wait(&mut self, time: Duration) {
        #[cfg(feature = "serde")]
        if self.restarts.as_mut().is_some_and(|rng| rng.bool()) {
            return self.restart(time);
        }
        self.date += time;
        self.clock.advance(time);
        // One look catches up on all the sweeps of so small a map.
        _ = on_bucket!(self, status());
    }

    async fn status(&mut self) -> Status {
        on_bucket!(self, status())
    }

    async fn call(&mut self, call: Call) -> u64 {
        match call {
            Call::Take(n) => return on_bucket!(self, try_acquire(n)).map_or(0, |_| n),
            Call::TakeUpTo(n) => return on_bucket!(self, acquire_up_to(n)),
            Call::Charge(n) => return n - on_bucket!(self, charge(n)),
            Call::Refund(n) => on_bucket!(self, refund(n)),
            Call::Pause(time) => on_bucket!(self, pause_for(time)),
            Call::Reset => on_bucket!(self, reset()),
            _ => unreachable!("only a layer has requests"),
        }
        0
    }
}

fn check(kind: usize, seeds: u64, restarts: bool) {
    for seed in 0..crate::seeds(seeds) {
        let restarts = restarts.then(|| fastrand::Rng::with_seed(seed));
        series::check(seed, |quota| Rig::new(kind, quota, START, restarts)).now_or_never().unwrap();
    }
}

#[test]
fn one_bucket_gives_the_models_answers() {
    check(0, 1_000, false);
}

#[cfg(feature = "keyed")]
#[test]
fn a_key_gives_the_models_answers_on_the_common_quota_and_on_its_own() {
    check(1, 150, false);
    check(2, 300, false);
}

#[cfg(feature = "serde")]
#[test]
fn a_limiter_that_is_saved_and_restored_at_random_gives_the_models_answers() {
    (0..KINDS).for_each(|kind| check(kind, if kind == 0 { 1_000 } else { 100 }, true));
}
