//! Keys that differ never share a bucket, whichever table they are kept in.

use crate::keyed::keyed;
use crate::{quota, race};
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::hash::Hash;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The nth key takes n tokens. Each must find just that gone, through changes that move it from table to table.
fn each_has_its_own_bucket<K>(keys: impl IntoIterator<Item = K>)
where
    K: Hash + Ord + Clone + Debug + Send + Sync + 'static,
{
    let keys: BTreeSet<K> = keys.into_iter().collect();
    let (limiter, _) = keyed::<K>("100000/day");
    keys.iter().zip(1..).for_each(|(key, n)| _ = limiter.try_acquire(key, n).unwrap());
    let expected: Vec<_> = keys.iter().cloned().zip((0..100_000).rev()).collect();
    for text in ["100000/day", "100000/day sliding window", "100000 per calendar day", "100000/day"]
    {
        limiter.set_quota(quota(text));
        let mut listed: Vec<_> = limiter.entries().map(|(key, it)| (key, it.remaining())).collect();
        listed.sort();
        assert_eq!(listed, expected, "{text}");
        for (key, left) in &expected {
            assert_eq!(limiter.try_acquire(key, 0).unwrap().remaining(), *left, "{key:?}, {text}");
        }
    }
}

/// Every way to fill four quarters with these values.
fn wide_edges() -> impl Iterator<Item = u128> + Clone {
    const QUARTERS: [u32; 6] = [0, 1, 2, 0xffff, u32::MAX - 1, u32::MAX];
    let bits = |index: usize| {
        let quarter = |place| u128::from(QUARTERS[index / 6usize.pow(place) % 6]) << (32 * place);
        (0..4).map(quarter).sum()
    };
    (0..6usize.pow(4)).map(bits)
}

#[test]
fn integers_at_the_edges_of_their_range() {
    each_has_its_own_bucket(0..=u8::MAX);
    each_has_its_own_bucket(i8::MIN..=i8::MAX);
    each_has_its_own_bucket(wide_edges().map(|bits| bits as u16));
    each_has_its_own_bucket(wide_edges().map(|bits| bits as i16));
    each_has_its_own_bucket(wide_edges().map(|bits| bits as u32));
    each_has_its_own_bucket(wide_edges().map(|bits| bits as i32));
    each_has_its_own_bucket(wide_edges().map(|bits| bits as u64));
    each_has_its_own_bucket(wide_edges().map(|bits| bits as i64));
    each_has_its_own_bucket(wide_edges().map(|bits| bits as usize));
    each_has_its_own_bucket(wide_edges().map(|bits| bits as isize));
    each_has_its_own_bucket(wide_edges());
    each_has_its_own_bucket(wide_edges().map(|bits| bits as i128));
}

#[test]
fn addresses_that_have_the_same_bits_in_another_family() {
    let v4 = wide_edges().map(|bits| Ipv4Addr::from(bits as u32));
    let v6 = wide_edges().map(Ipv6Addr::from);
    each_has_its_own_bucket(v4.clone());
    each_has_its_own_bucket(v6.clone());
    each_has_its_own_bucket(v4.map(IpAddr::V4).chain(v6.map(IpAddr::V6)));
}

#[test]
fn wide_keys_that_share_one_half() {
    each_has_its_own_bucket((0..60u128).flat_map(|high| (0..60).map(move |low| high << 64 | low)));
}

#[test]
fn keys_whose_hashes_are_all_the_same() {
    #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
    struct Unhashed(u64);
    impl Hash for Unhashed {
        fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
    }
    each_has_its_own_bucket((0..300).map(Unhashed));
}

#[test]
fn wide_and_text_keys_racing_with_growth_get_exactly_one_burst() {
    fn passed<K: Hash + Eq + Clone + Send + Sync + 'static>(key: fn(u64) -> K) -> usize {
        let (limiter, _) = keyed::<K>("2/day");
        race(4, |_| {
            (0..20_000).filter(|index| limiter.try_acquire(&key(*index), 1).is_ok()).count()
        })
    }
    assert_eq!(passed(|index| u128::from(index / 100) << 64 | u128::from(index % 100)), 40_000);
    assert_eq!(passed(|index| index.to_string()), 40_000);
}
