//! The task that counts this replica's permits, and keeps Redis told of them.
//!
//! Redis has one record for each replica on a key: how many permits it holds, and until when. Every call states the
//! whole count, and a key has one call in flight at a time. So a call that is lost, late or repeated is put right by
//! the next, and any number of callers on a key share a round trip. Only this task touches the counts.

use super::call::{Answer, CallQueue};
use super::due::Account;
use super::failure::Failure;
use super::part::{Part, RedisOperation};
use crate::limiter::named::Digest;
use std::collections::{HashMap, VecDeque};
use std::time::Duration;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

/// How long Redis keeps a record. The permits of a replica that has died come back after this.
const LIFETIME: Duration = Duration::from_secs(10);

/// How often a record is renewed, and how soon that is tried again after a failure.
const RENEWAL: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);

/// How often the keys are searched for renewals that are due.
const SWEEP: Duration = Duration::from_millis(250);

/// The most events that are dealt with before other tasks get a turn.
const MAX_EVENTS: usize = 1_024;

/// The way to the task.
#[derive(Clone)]
pub(super) struct Keeper(mpsc::UnboundedSender<Event>);

/// A caller who asks for permits.
pub(super) struct Wish {
    pub(super) account: Account,
    pub(super) n: u64,
    /// While Redis is away, the most that this replica may hold. Such a wish is answered at once.
    pub(super) local_limit: Option<u64>,
    pub(super) queue: CallQueue,
    pub(super) caller: oneshot::Sender<Result<Offer, Failure>>,
}

pub(super) struct Offer {
    /// It is `None` if the permits were not there.
    pub(super) grant: Option<Grant>,
    pub(super) remaining: u64,
}

/// Permits that go back when this is dropped, even on their way to a caller who has left.
pub(super) struct Grant {
    keeper: Keeper,
    bucket: Digest,
    pub(super) n: u64,
}

enum Event {
    Wish(Wish),
    Return { bucket: Digest, n: u64 },
    Answer { bucket: Digest, outcome: Result<(u64, u64), Failure> },
}

/// One key. It lasts while this replica has permits of it, or Redis may think so.
struct Holding {
    account: Account,
    /// It keeps the thread alive, so that a permit stays valid after its store is dropped.
    queue: CallQueue,
    held: u64,
    /// The count in the latest call, with what that was granted.
    stated: u64,
    wishes: VecDeque<Wish>,
    /// The wishes that a call in flight is for.
    asking: Option<Vec<Wish>>,
    renew_at: Instant,
    /// If the latest call failed, when the record that it may have left runs out.
    doubted_until: Option<Instant>,
}

struct Holdings {
    keeper: Keeper,
    by_bucket: HashMap<Digest, Holding, ahash::RandomState>,
}

impl Keeper {
    /// It also gives the task, which must run on the connection's thread.
    pub(super) fn new() -> (Self, impl Future<Output = ()> + Send) {
        let (sender, events) = mpsc::unbounded_channel();
        let keeper = Self(sender);
        (keeper.clone(), keep(keeper, events))
    }

    pub(super) fn wish(&self, wish: Wish) {
        let _ = self.0.send(Event::Wish(wish));
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if self.n > 0 {
            let _ = self.keeper.0.send(Event::Return { bucket: self.bucket, n: self.n });
        }
    }
}

async fn keep(keeper: Keeper, mut inbox: mpsc::UnboundedReceiver<Event>) {
    let mut holdings = Holdings { keeper, by_bucket: HashMap::default() };
    let mut events = Vec::new();
    let mut next_sweep = Instant::now();
    loop {
        if holdings.by_bucket.is_empty() {
            inbox.recv_many(&mut events, MAX_EVENTS).await;
        } else {
            let _ = timeout_at(next_sweep, inbox.recv_many(&mut events, MAX_EVENTS)).await;
        }
        let now = Instant::now();
        let mut touched = Vec::from_iter(events.drain(..).map(|event| holdings.see(event, now)));
        if now >= next_sweep {
            next_sweep = now + SWEEP;
            let due = holdings.by_bucket.iter().filter(|(_, holding)| holding.renew_at <= now);
            touched.extend(due.map(|(bucket, _)| *bucket));
            holdings.by_bucket.shrink_to(2 * holdings.by_bucket.len());
        }
        touched.into_iter().for_each(|bucket| holdings.move_on(bucket, now));
        tokio::task::yield_now().await;
    }
}

impl Holdings {
    /// Gives the key that the event was for.
    fn see(&mut self, event: Event, now: Instant) -> Digest {
        match event {
            Event::Wish(wish) => {
                let bucket = wish.account.buckets.bucket_id(wish.account.key);
                let holding =
                    self.by_bucket.entry(bucket).or_insert_with(|| Holding::new(&wish, now));
                match wish.local_limit {
                    Some(limit) => {
                        let mut free = limit.saturating_sub(holding.held);
                        holding.offer(wish, &mut free, 0, &self.keeper);
                    }
                    None => holding.wishes.push_back(wish),
                }
                bucket
            }
            Event::Return { bucket, n } => {
                self.by_bucket.entry(bucket).and_modify(|holding| holding.held -= n);
                bucket
            }
            Event::Answer { bucket, outcome } => {
                if let Some(holding) = self.by_bucket.get_mut(&bucket) {
                    holding.hear(outcome, now, &self.keeper);
                }
                bucket
            }
        }
    }

    /// Makes a key's next call if one is needed, or forgets the key if nothing is left of it.
    fn move_on(&mut self, bucket: Digest, now: Instant) {
        let idle = self.by_bucket.get_mut(&bucket).filter(|holding| holding.asking.is_none());
        let Some(holding) = idle else { return };
        holding.wishes.retain(|wish| !wish.caller.is_closed());
        let is_settled = holding.doubted_until.map_or(holding.stated == 0, |end| end <= now);
        let has_news = holding.held != holding.stated && holding.doubted_until.is_none();
        if holding.wishes.is_empty() && holding.held == 0 && is_settled {
            self.by_bucket.remove(&bucket);
        } else if !holding.wishes.is_empty() || has_news || holding.renew_at <= now {
            let answer = holding.ask();
            let keeper = self.keeper.clone();
            tokio::spawn(async move {
                let outcome = answer.await.unwrap_or_else(|_| Err(Failure::stopped()));
                let outcome =
                    outcome.map(|it| (it.replies[0].tokens, it.replies[0].status.remaining()));
                let _ = keeper.0.send(Event::Answer { bucket, outcome });
            });
        }
    }
}

impl Holding {
    fn new(wish: &Wish, now: Instant) -> Self {
        Self {
            account: wish.account.clone(),
            queue: wish.queue.clone(),
            held: 0,
            stated: 0,
            wishes: VecDeque::new(),
            asking: None,
            renew_at: now + RENEWAL,
            doubted_until: None,
        }
    }

    /// States the count, and asks for all the wishes that have the same limit as the first.
    fn ask(&mut self) -> oneshot::Receiver<Result<Answer, Failure>> {
        if let Some(first) = self.wishes.front() {
            self.account = first.account.clone();
        }
        let Account { buckets, key, timeout } = self.account.clone();
        let is_alike = |wish: &Wish| wish.account.buckets.quota == buckets.quota;
        let (wishes, others): (Vec<_>, _) = self.wishes.drain(..).partition(is_alike);
        let sizes = || wishes.iter().map(|wish| wish.n).filter(|n| *n > 0);
        let wanted = sizes().fold(0, u64::saturating_add);
        let part = Part::new(buckets, key, sizes().min().unwrap_or(0));
        self.wishes = others.into();
        self.asking = Some(wishes);
        self.stated = self.held;
        let hold = RedisOperation::Hold { held: self.held, wanted, lifetime: LIFETIME };
        self.queue.clone().call(hold, vec![part], timeout, None)
    }

    /// Shares out what a call was granted. Redis has so many more permits `left`.
    fn hear(&mut self, outcome: Result<(u64, u64), Failure>, now: Instant, keeper: &Keeper) {
        let wishes = self.asking.take().unwrap_or_default();
        match outcome {
            Ok((mut granted, left)) => {
                self.stated += granted;
                self.renew_at = now + RENEWAL;
                self.doubted_until = None;
                wishes.into_iter().for_each(|wish| self.offer(wish, &mut granted, left, keeper));
            }
            Err(failure) => {
                self.renew_at = now + RETRY;
                if self.doubted_until.is_none() || self.stated > 0 || !wishes.is_empty() {
                    self.doubted_until = Some(now + LIFETIME);
                }
                for wish in wishes.into_iter().chain(self.wishes.drain(..)) {
                    let _ = wish.caller.send(Err(failure.clone()));
                }
            }
        }
    }

    /// Answers a wish out of so many `granted` permits.
    fn offer(&mut self, wish: Wish, granted: &mut u64, left: u64, keeper: &Keeper) {
        let Wish { account, n, caller, .. } = wish;
        let grant = (n <= *granted).then(|| {
            *granted -= n;
            self.held += n;
            Grant { keeper: keeper.clone(), bucket: account.buckets.bucket_id(account.key), n }
        });
        let _ = caller.send(Ok(Offer { grant, remaining: left.saturating_add(*granted) }));
    }
}
