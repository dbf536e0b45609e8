//! The examples, as `cargo test` has just built them.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

pub fn example(name: &str) -> Command {
    let examples = std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples");
    let path = examples.join(name).with_extension(std::env::consts::EXE_EXTENSION);
    assert!(
        path.exists(),
        "{path:?} is missing: run `cargo build --examples` with the same features"
    );
    Command::new(path)
}

pub struct Running {
    pub child: Child,
    pub address: SocketAddr,
}

/// Starts a server, and reads its address from the URL that it prints.
pub fn start(command: &mut Command) -> Running {
    let child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut running = Running { child, address: ([0, 0, 0, 0], 0).into() };
    let mut lines =
        BufReader::new(running.child.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    running.address = lines
        .find_map(|line| line.split_once("http://")?.1.split('/').next()?.parse().ok())
        .unwrap();
    running
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
