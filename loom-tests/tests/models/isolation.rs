//! Runs each test's models in a process of their own.
//!
//! Loom maps and unmaps a stack for each thread of each schedule. Tests that do so in one process wait for each other in
//! the kernel, and two cores then do no more than one.

use crate::Outcomes;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::process::Command;

const IS_CHILD: &str = "LOOM_MODEL_PROCESS";
const MARK: &str = "outcomes:";

thread_local! {
    /// What the child has found for each of this test's models that are yet to be asked for.
    static FOUND: RefCell<VecDeque<Outcomes>> = RefCell::default();
}

/// What `explore` finds. The child runs the whole test, so it is started only for the first of a test's models.
pub fn in_own_process(explore: impl FnOnce() -> Outcomes) -> Outcomes {
    if std::env::var_os(IS_CHILD).is_some() {
        let outcomes = explore();
        let numbers = |outcome: &Vec<u64>| outcome.iter().map(|n| format!("{n},")).collect();
        println!("{MARK}{}", outcomes.iter().map(numbers).collect::<Vec<String>>().join(" "));
        return outcomes;
    }
    FOUND.with_borrow_mut(|found| {
        if found.is_empty() {
            *found = run_child();
        }
        found.pop_front().expect("the child ran the same models")
    })
}

fn run_child() -> VecDeque<Outcomes> {
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output =
        command.args([&test, "--exact", "--nocapture"]).env(IS_CHILD, "1").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let outcome = |text: &str| text.split_terminator(',').map(|n| n.parse().unwrap()).collect();
    let text = String::from_utf8(output.stdout).unwrap();
    let lines = text.lines().filter_map(|line| line.split_once(MARK));
    lines.map(|(_, outcomes)| outcomes.split_whitespace().map(outcome).collect()).collect()
}
