//! A pacer's callers, against each other and against answers.

use crate::{exactly, explore_within};
use loom_tests::client::{Advice, CallsLeft, Hosts, Visit};
use loom_tests::{Clock, Quota};
use std::sync::Mutex;

const HOST: &u64 = &7;
const HOUR: u64 = 3_600_000_000_000;

/// A host that has had its first call, which is still in flight.
struct Client {
    hosts: &'static Hosts,
    first: Mutex<Option<Visit<'static>>>,
}

fn client() -> Client {
    let hosts = Box::leak(Box::new(Hosts::new(Quota::unlimited(), Clock::manual())));
    Client { hosts, first: Mutex::new(Some(hosts.arrive(HOST))) }
}

fn answer(client: &Client, advice: Advice) -> u64 {
    let first = client.first.lock().unwrap().take();
    first.unwrap().answer(advice, HOUR);
    0
}

fn leaving(calls: u64) -> Advice {
    Advice { left: Some(CallsLeft { calls, reset: HOUR }), ..Advice::default() }
}

fn call(client: &Client) -> u64 {
    send(client.hosts.arrive(HOST))
}

/// One if the call goes with no wait for the clock. It then stays in flight.
fn send(mut visit: Visit<'_>) -> u64 {
    let is_sent = visit.try_now();
    if is_sent {
        std::mem::forget(visit);
    }
    is_sent.into()
}

/// The clock stands still, so a wake-up that was lost would be a deadlock.
#[test]
fn an_answer_that_gives_credit_wakes_a_caller() {
    let wait = |client: &Client| {
        let mut visit = client.hosts.arrive(HOST);
        visit.block();
        send(visit)
    };
    let found = explore_within(Some(2), client, &[wait, |it| answer(it, leaving(1))], call);
    assert_eq!(found, exactly(&[[1, 0, 0]]));
}

#[test]
fn the_last_call_that_is_left_goes_to_one_of_two() {
    let setup = || {
        let client = client();
        answer(&client, leaving(1));
        client
    };
    let found = explore_within(Some(2), setup, &[call, call], call);
    assert_eq!(found, exactly(&[[1, 0, 0], [0, 1, 0]]));
}

/// The answer can put back the token that the waiter has just taken from the mirror of the credit.
#[test]
fn an_answer_that_races_a_waiter_gives_no_call_twice() {
    type Queued = (Client, Mutex<Option<Visit<'static>>>);
    let setup = || -> Queued {
        let mut client = client();
        let waiter = client.hosts.arrive(HOST);
        answer(&client, leaving(2));
        let mut second = client.hosts.arrive(HOST);
        assert!(second.try_now());
        client.first = Mutex::new(Some(second));
        (client, Mutex::new(Some(waiter)))
    };
    let poll = |queued: &Queued| {
        let waiter = queued.1.lock().unwrap().take();
        send(waiter.unwrap())
    };
    let answer_and_call = |queued: &Queued| answer(&queued.0, leaving(1)) + call(&queued.0);
    let found = explore_within(Some(2), setup, &[poll, answer_and_call], |it| call(&it.0));
    assert_eq!(found, exactly(&[[1, 0, 0], [0, 1, 0]]));
}
