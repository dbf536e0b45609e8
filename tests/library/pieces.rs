//! Takes that are larger than the burst.

use crate::simulation::Simulation;
use crate::{manual, ms, quota};
use std::time::Duration;

#[test]
fn it_pays_at_the_rate_under_every_shape() {
    for (text, time) in [
        ("10/s", 2_500),
        ("1000/s burst 1", 34),
        ("10/s fixed window", 3_000),
        ("10/s sliding window", 3_150),
        ("40 total", 0),
        ("unlimited", 0),
    ] {
        let (limiter, clock) = manual(text);
        let mut simulation = Simulation::new(&clock);
        simulation.spawn(async { limiter.acquire_in_pieces(35).await.is_ok() });
        simulation.run_for(ms(4_000), ms(1));
        assert_eq!(simulation.finish_times(), [ms(time)], "{text}");
    }
}

#[test]
fn other_callers_pass_between_the_pieces() {
    let (limiter, clock) = manual("10/s");
    let mut simulation = Simulation::new(&clock);
    simulation.spawn(async { limiter.acquire_in_pieces(50).await.is_ok() });
    simulation.spawn(async { limiter.acquire(1).await.is_ok() });
    simulation.spawn(async { limiter.acquire(50).await.is_err() });
    simulation.run_for(ms(5_000), ms(1));
    assert_eq!(simulation.finish_times(), [4_100, 1_100, 0].map(ms));
}

#[test]
fn a_take_that_is_dropped_leaves_the_bucket_as_if_it_had_not_come() {
    for text in ["10/s", "10/s fixed window", "10/s sliding window"] {
        let (limiter, clock) = manual(text);
        let mut simulation = Simulation::new(&clock);
        simulation.spawn(async { limiter.acquire_in_pieces(u64::MAX).await.is_ok() });
        simulation.run_for(ms(2_400), ms(1));
        simulation.cancel(0);
        assert_eq!(limiter.status().remaining(), 10, "{text}");
    }
}

#[test]
fn it_is_refused_once_the_rest_can_never_be_paid() {
    let stock = manual("10 total").0;
    assert_eq!(stock.acquire_in_pieces_blocking(11).unwrap_err().retry_after(), None);
    assert_eq!(stock.acquire_in_pieces_blocking(0).unwrap().remaining(), 10);
    assert!(manual("0/s").0.acquire_in_pieces_blocking(1).is_err());

    let (limiter, clock) = manual("10/s");
    let mut simulation = Simulation::new(&clock);
    simulation.spawn(async { limiter.acquire_in_pieces(100).await.is_ok() });
    simulation.spawn(async { limiter.acquire_in_pieces(22).await.is_ok() });
    limiter.set_quota(quota("2/s"));
    simulation.run_for(Duration::from_secs(30), ms(1));
    limiter.set_quota(quota("5 total"));
    simulation.settle();
    assert_eq!(simulation.ends.iter().map(|end| end.unwrap().1).collect::<Vec<_>>(), [false, true]);
}

#[cfg(feature = "keyed")]
#[test]
fn a_thread_pays_a_key_in_pieces() {
    let keys = atomic_limiter::KeyedLimiter::<String>::new(quota("100_000/s burst 100"));
    let start = std::time::Instant::now();
    keys.key("upload").acquire_in_pieces_blocking(5_100).unwrap();
    assert!(start.elapsed() >= ms(49));
}

#[test]
fn two_takes_wait_out_the_pause_of_a_total_that_has_room_for_one() {
    let (limiter, clock) = manual("20 total");
    limiter.pause_for(ms(100));
    let mut simulation = Simulation::new(&clock);
    (0..2).for_each(|_| simulation.spawn(async { limiter.acquire_in_pieces(15).await.is_ok() }));
    simulation.run_for(ms(100), ms(1));
    let mut ends = simulation.ends.clone();
    ends.sort();
    assert_eq!(ends, [Some((ms(100), false)), Some((ms(100), true))]);
    assert_eq!(limiter.status().remaining(), 5);
}
