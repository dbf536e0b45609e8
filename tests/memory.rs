//! Memory, threads and panics. Those are counted for the whole process, so these run one at a time.

use atomic_limiter::{Clock, ConcurrencyLimiter, Quota, RateLimiter, try_acquire_all};
use libtest_mimic::{Arguments, Trial};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<std::alloc::System> = &INSTRUMENTED_SYSTEM;

fn allocations(work: impl FnOnce()) -> usize {
    let region = Region::new(ALLOCATOR);
    work();
    region.change().allocations + region.change().reallocations
}

#[cfg(any(feature = "keyed", feature = "sharded", feature = "tokio"))]
fn bytes_held(region: &Region<std::alloc::System>) -> usize {
    region.change().bytes_allocated.saturating_sub(region.change().bytes_deallocated)
}

fn a_take_allocates_nothing() {
    assert_eq!(allocations(|| drop(std::hint::black_box(Box::new(1)))), 1);
    for clock in [Clock::default(), Clock::system(), Clock::manual()] {
        let (limiter, permits) =
            (RateLimiter::with_clock(Quota::per_hour(5_000), clock), ConcurrencyLimiter::new(1));
        let count = allocations(|| {
            assert_eq!((0..10_000).filter(|_| limiter.try_acquire(1).is_ok()).count() / 100, 50);
            limiter.refund(2);
            assert!(
                try_acquire_all([(&limiter, 1), (&limiter, 1)]).is_ok()
                    && permits.try_acquire(1).is_ok()
            );
        });
        assert_eq!(count, 0);
    }
}

fn a_million_changes_of_quota_allocate_nothing() {
    let limiter = RateLimiter::new(Quota::total(1));
    limiter.set_quota(Quota::total(2));
    assert_eq!(
        allocations(|| (1..=1_000_000).for_each(|n| limiter.set_quota(Quota::per_second(n)))),
        0
    );
}

#[cfg(feature = "keyed")]
fn a_known_key_allocates_nothing() {
    let limiter =
        atomic_limiter::KeyedLimiter::<String>::with_clock(Quota::per_hour(500), Clock::manual());
    limiter.try_acquire("alice", 1).unwrap();
    assert_eq!(
        allocations(|| (0..1_000)
            .for_each(|_| _ = (limiter.try_acquire("alice", 1), limiter.status("bob")))),
        0
    );
    assert_eq!(allocations(|| limiter.try_acquire_each([("alice", 1); 100], |_, _| ())), 0);
}

#[cfg(feature = "keyed")]
fn keys_cost_forty_eight_bytes_at_most_and_give_them_back() {
    let (clock, region) = (Clock::manual(), Region::new(ALLOCATOR));
    let limiter =
        atomic_limiter::KeyedLimiter::<u64>::with_clock(Quota::per_second(1), clock.clone());
    assert!(bytes_held(&region) < 64_000);
    for key in 1..=1_000_000 {
        limiter.try_acquire(&key, 1).unwrap();
        assert!(key < 100_000 || bytes_held(&region) as u64 <= 48 * key, "at {key} keys");
    }
    clock.advance(std::time::Duration::from_secs(90));
    (0..200).for_each(|_| _ = limiter.try_acquire(&0, 1));
    assert!(bytes_held(&region) < 64_000);

    let limiter = limiter.max_keys(100_000);
    (0..500_000).for_each(|key| _ = limiter.try_acquire(&key, 1));
    assert!(bytes_held(&region) <= 48 * 100_000, "a flood past the cap");
    drop(limiter);
    assert!(bytes_held(&region) < 1_000, "the limiter is dropped");
}

#[cfg(feature = "keyed")]
fn a_thread_that_takes_only_in_batches_gives_memory_back() {
    let (clock, region) = (Clock::manual(), Region::new(ALLOCATOR));
    let limiter =
        atomic_limiter::KeyedLimiter::<u64>::with_clock(Quota::per_second(9), clock.clone());
    let keys: Vec<_> = (0..50_000).chain(0..50_000).collect();
    limiter.try_acquire_each(keys.iter().map(|key| (key, 1)), |_, _| ());
    drop(keys);
    for _ in 0..900 {
        clock.advance(std::time::Duration::from_millis(100));
        limiter.try_acquire_each([(&0, 10)], |_, answer| assert!(answer.is_err()));
    }
    assert!(bytes_held(&region) < 64_000, "{} bytes", bytes_held(&region));
}

/// Each of the other threads has seen the large tables.
#[cfg(feature = "keyed")]
fn neither_a_busy_thread_nor_an_idle_one_keeps_a_limiters_memory() {
    use atomic_limiter::KeyedLimiter;
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    use std::sync::{Arc, Barrier};
    let (clock, is_done, step) = (Clock::manual(), AtomicBool::new(false), Barrier::new(2));
    let other = KeyedLimiter::<u64>::new(Quota::per_second(1));
    let region = Region::new(ALLOCATOR);
    let flood =
        |limiter: &KeyedLimiter<u64>| (0..300_000).for_each(|key| _ = limiter.try_acquire(&key, 1));
    let limiter = Arc::new(KeyedLimiter::with_clock(Quota::per_second(1), clock.clone()));
    let held = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                _ = other.try_acquire(&0, 1);
            }
        });
        let (clone, step) = (limiter.clone(), &step);
        scope.spawn(move || {
            flood(&clone);
            drop(clone);
            step.wait();
            step.wait();
        });
        step.wait();
        let flooded = bytes_held(&region);
        clock.advance(std::time::Duration::from_secs(90));
        (0..200).for_each(|_| _ = limiter.status(&0));
        let swept = bytes_held(&region);
        flood(&limiter);
        drop(limiter);
        let dropped = bytes_held(&region);
        is_done.store(true, SeqCst);
        step.wait();
        [flooded, swept, dropped]
    });
    assert!(held[0] > 4_000_000 && held[1] < 80_000 && held[2] < 10_000, "{held:?}");
}

/// A panic that was caught would still abort a program that is built with `panic = "abort"`.
#[cfg(feature = "keyed")]
fn a_take_from_a_thread_locals_drop_is_answered_with_no_panic() {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    static LIMITER: LazyLock<atomic_limiter::KeyedLimiter<u64>> =
        LazyLock::new(|| atomic_limiter::KeyedLimiter::new(Quota::total(3)));
    static PANICS: AtomicUsize = AtomicUsize::new(0);
    static PASSED: AtomicUsize = AtomicUsize::new(0);
    fn take_from_many_keys() {
        PASSED.fetch_add(
            (0..2_000).filter(|key| LIMITER.try_acquire(key, 1).is_ok()).count(),
            SeqCst,
        );
    }
    struct TakesAtTheEnd;
    impl Drop for TakesAtTheEnd {
        fn drop(&mut self) {
            take_from_many_keys();
        }
    }
    thread_local!(static FIRST: TakesAtTheEnd = const { TakesAtTheEnd });
    thread_local!(static LAST: TakesAtTheEnd = const { TakesAtTheEnd });
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| _ = PANICS.fetch_add(1, SeqCst)));
    std::thread::spawn(|| FIRST.with(|_| ())).join().unwrap();
    let around_a_take = || {
        FIRST.with(|_| ());
        take_from_many_keys();
        LAST.with(|_| ());
    };
    std::thread::spawn(around_a_take).join().unwrap();
    std::panic::set_hook(hook);
    assert_eq!((PANICS.load(SeqCst), PASSED.load(SeqCst)), (0, 3 * 2_000));
}

#[cfg(target_os = "linux")]
fn cached_clocks_share_one_thread_which_ends_with_the_last() {
    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
    let wait_for = |count| {
        let is_reached = (0..10_000).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(1));
            threads() == count
        });
        assert!(is_reached, "{} threads, not {count}", threads());
    };
    wait_for(1);
    for _ in 0..2 {
        let clock = Clock::cached();
        let limiter = RateLimiter::with_clock(Quota::per_second(50).burst(1), Clock::cached());
        drop(clock);
        limiter.try_acquire(1).unwrap();
        while limiter.try_acquire(1).is_err() {}
        assert_eq!(threads(), 2);
        drop(limiter);
        wait_for(1);
    }
}

#[cfg(feature = "keyed")]
fn a_sliding_window_costs_256_bytes_a_key_at_most_and_a_take_allocates_nothing() {
    let (clock, region) = (Clock::manual(), Region::new(ALLOCATOR));
    let quota = Quota::per_minute(1_000_000_000).sliding_window();
    let limiter = atomic_limiter::KeyedLimiter::<u64>::with_clock(quota, clock.clone());
    for key in 1..=300_000 {
        limiter.try_acquire(&key, key).unwrap();
        assert!(key < 50_000 || bytes_held(&region) as u64 <= 256 * key, "at {key} keys");
    }
    let one = RateLimiter::with_clock(quota, clock.clone());
    let count = allocations(|| {
        for _ in 0..50 {
            clock.advance(std::time::Duration::from_secs(1));
            assert!(one.try_acquire(1).is_ok() && limiter.try_acquire(&1, 1).is_ok());
        }
    });
    assert_eq!(count, 0);
    clock.advance(std::time::Duration::from_secs(63 + 90));
    (0..200).for_each(|_| _ = limiter.status(&0));
    assert!(bytes_held(&region) < 64_000);
}

#[cfg(feature = "sharded")]
fn short_lived_threads_leak_nothing() {
    let limiter = atomic_limiter::ShardedLimiter::new(Quota::per_second(1_000_000));
    let region = Region::new(ALLOCATOR);
    for _ in 0..5_000 {
        std::thread::scope(|scope| scope.spawn(|| limiter.try_acquire(1)).join().unwrap()).unwrap();
    }
    assert!(bytes_held(&region) < 16_000);
}

#[cfg(feature = "keyed")]
fn idle_keys_of_a_concurrency_limit_cost_nothing() {
    let region = Region::new(ALLOCATOR);
    let hosts = atomic_limiter::KeyedConcurrencyLimiter::<u64>::new(4);
    let permits: Vec<_> = (0..100_000).map(|host| hosts.try_acquire(&host, 1).unwrap()).collect();
    drop(permits);
    assert!(bytes_held(&region) < 32_000);
}

#[cfg(feature = "tokio")]
fn an_idle_reader_holds_no_buffer() {
    use futures_util::FutureExt;
    use tokio::io::AsyncReadExt;
    let (clock, mut buffer) = (Clock::manual(), vec![0; 65_536]);
    let limiter =
        std::sync::Arc::new(RateLimiter::with_clock(Quota::per_second(1 << 16), clock.clone()));
    let (mut readers, region) = (Vec::with_capacity(5_000), Region::new(ALLOCATOR));
    for _ in 0..5_000 {
        let (socket, peer) = tokio::io::duplex(1);
        let socket = tokio::io::repeat(7).take(60_000).chain(socket);
        let mut reader = atomic_limiter::ThrottledIo::new(socket, limiter.clone());
        limiter.acquire_up_to(u64::MAX);
        assert!(reader.read(&mut buffer).now_or_never().is_none());
        clock.advance(std::time::Duration::from_secs(1));
        assert_eq!(reader.read(&mut buffer).now_or_never().unwrap().unwrap(), 60_000);
        assert!(reader.read(&mut buffer).now_or_never().is_none());
        readers.push((reader, peer));
    }
    assert!(bytes_held(&region) < 5_000 * 600, "{} bytes", bytes_held(&region));
}

#[cfg(feature = "tower")]
fn many_plans_or_quotas_cost_little_and_a_request_allocates_only_its_headers() {
    use atomic_limiter::http::{Config, Headers, Limit, Limits};
    use tower::{Layer, Service};
    let call = |limits: &Limits, tenant: u64| {
        let app = tower::service_fn(async |_| {
            Ok::<_, ()>(hyper::Response::new(axum::body::Body::empty()))
        });
        let mut service = limits.layer(app).with_peer(([192, 0, 2, 1], 1).into());
        let request = hyper::Request::get("/").extension(tenant).body(()).unwrap();
        allocations(|| {
            assert!(futures_util::FutureExt::now_or_never(service.call(request)).is_some())
        })
    };
    let tenants = || {
        Limit::per_key("tenant", Quota::per_day(1), |request| {
            Some(request.extension::<u64>()?.to_string())
        })
    };
    let config = || Config::new().clock(Clock::manual());

    let region = Region::new(ALLOCATOR);
    let limit = (1..=30_000)
        .fold(tenants(), |limit, plan| limit.plan(plan.to_string(), Quota::per_day(plan), []));
    let plans = Limits::new(config().limit(limit)).unwrap();
    assert!(bytes_held(&region) < 30_000_000, "{} bytes", bytes_held(&region));
    drop(plans);

    let limit = tenants().quota_of(|request| request.extension().map(Quota::per_day));
    let limits = Limits::new(config().limit(limit)).unwrap();
    (1..=50_000).for_each(|tenant| _ = call(&limits, tenant));
    assert!(bytes_held(&region) < 25_000_000, "{} bytes", bytes_held(&region));

    let limit = Limit::per_address("address", Quota::per_day(9)).matching(["/{*any}", "GET /"]);
    let limits = Limits::new(config().limit(limit).headers(Headers::None)).unwrap();
    assert_eq!([call(&limits, 0), call(&limits, 0)][1], 0);
}

#[cfg(feature = "client")]
fn a_crawl_of_a_million_hosts_stays_in_bounded_memory_and_gives_it_back() {
    use futures_util::FutureExt;
    use tower::{Layer, ServiceExt};
    let (clock, region) = (Clock::manual(), Region::new(ALLOCATOR));
    let pacer = atomic_limiter::client::Pacer::with_clock(Quota::per_second(10), clock.clone());
    let call = |host: u32| {
        let answer =
            hyper::Response::builder().status(if host.is_multiple_of(10) { 429 } else { 200 });
        let answer = answer.body(()).unwrap();
        let server =
            tower::service_fn(move |_| std::future::ready(Ok::<_, String>(answer.clone())));
        let request = hyper::Request::get(format!("http://{host}.example/")).body(()).unwrap();
        pacer.layer(server).oneshot(request).now_or_never().unwrap().unwrap();
    };
    let mut most = 0;
    for host in 0..1_000_000 {
        call(host);
        clock.advance(std::time::Duration::from_micros(200));
        most = most.max(bytes_held(&region));
    }
    assert!(pacer.hosts() <= 280_000 && most < 130_000_000, "{most} bytes");
    for _ in 0..100 {
        clock.advance(std::time::Duration::from_secs(5));
        call(1);
    }
    assert!(bytes_held(&region) < 1_000_000, "{} bytes of {most}", bytes_held(&region));
}

fn main() {
    macro_rules! trials {
        ($($(#[$condition:meta])? $test:ident),*) => {
            vec![$($(#[$condition])? Trial::test(stringify!($test), || { $test(); Ok(()) })),*]
        };
    }
    let trials = trials![
        a_take_allocates_nothing,
        a_million_changes_of_quota_allocate_nothing,
        #[cfg(feature = "keyed")]
        a_known_key_allocates_nothing,
        #[cfg(feature = "keyed")]
        keys_cost_forty_eight_bytes_at_most_and_give_them_back,
        #[cfg(feature = "keyed")]
        a_thread_that_takes_only_in_batches_gives_memory_back,
        #[cfg(feature = "keyed")]
        neither_a_busy_thread_nor_an_idle_one_keeps_a_limiters_memory,
        #[cfg(feature = "keyed")]
        a_take_from_a_thread_locals_drop_is_answered_with_no_panic,
        #[cfg(target_os = "linux")]
        cached_clocks_share_one_thread_which_ends_with_the_last,
        #[cfg(feature = "keyed")]
        a_sliding_window_costs_256_bytes_a_key_at_most_and_a_take_allocates_nothing,
        #[cfg(feature = "keyed")]
        idle_keys_of_a_concurrency_limit_cost_nothing,
        #[cfg(feature = "tokio")]
        an_idle_reader_holds_no_buffer,
        #[cfg(feature = "tower")]
        many_plans_or_quotas_cost_little_and_a_request_allocates_only_its_headers,
        #[cfg(feature = "client")]
        a_crawl_of_a_million_hosts_stays_in_bounded_memory_and_gives_it_back,
        #[cfg(feature = "sharded")]
        short_lived_threads_leak_nothing
    ];
    libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, trials)
        .exit();
}
