//! The tokens of a Redis lease. Redis itself is a number here: it grants whatever room is reserved.

use crate::{exactly, explore};
use loom_tests::purse::Purse;

fn full() -> Purse {
    let purse = Purse::new(3);
    renew(&purse);
    purse
}

fn renew(purse: &Purse) -> u64 {
    let room = purse.reserve();
    purse.release(room, room);
    room
}

fn lend_and_put_back(purse: &Purse) -> u64 {
    purse.lend(2).map(|_| purse.release(2, 2)).is_some().into()
}

fn spend(purse: &Purse) -> u64 {
    purse.spend(2).is_some().into()
}

#[test]
fn a_renewal_leaves_room_for_tokens_that_are_lent() {
    let found = explore(full, &[lend_and_put_back, renew], Purse::tokens);
    assert_eq!(found, exactly(&[[1, 0, 3]]));
}

#[test]
fn two_renewals_never_fill_the_same_room() {
    let found = explore(|| Purse::new(3), &[renew, renew], Purse::tokens);
    assert_eq!(found, exactly(&[[3, 0, 3], [0, 3, 3]]));
}

#[test]
fn tokens_are_neither_lost_nor_made_when_all_three_race() {
    let found = explore(full, &[spend, lend_and_put_back, renew], Purse::tokens);
    let spent_and_not_renewed = [[1, 0, 0, 1], [1, 1, 0, 1]];
    let spent_and_renewed = [[1, 0, 2, 3], [1, 1, 2, 3]];
    let lent_at_the_time = [[0, 1, 0, 3]];
    assert_eq!(
        found,
        exactly(&[&spent_and_not_renewed[..], &spent_and_renewed, &lent_at_the_time].concat())
    );
}
