//! Servers that fork their workers. Forking needs a process with no other tests in it.

use crate::{Server, limiter, poll_once};
use atomic_limiter::RedisStore;
use std::process::Command;

/// Set to a URL, it turns this program into such a server.
pub const VARIABLE: &str = "FORKED_WORKERS_URL";

pub fn trials() -> Vec<libtest_mimic::Trial> {
    crate::trials![each_forked_workers_refund_is_applied]
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = Box::pin(future);
    std::iter::repeat_with(|| poll_once(&mut future)).flatten().next().unwrap()
}

pub fn serve(url: &str) {
    let stock = limiter(&RedisStore::open(url).unwrap().timeout(crate::PATIENT), "100 total");
    block_on(stock.try_acquire("key", 100)).unwrap();
    block_on(stock.refund("key", 1)).unwrap();
    for _ in 0..4 {
        // SAFETY: the only other thread is the store's, which is idle and holds no lock.
        match unsafe { libc::fork() } {
            0 => std::process::exit(block_on(stock.refund("key", 10)).is_err().into()),
            // SAFETY: it is given no pointer to write to.
            worker => assert_eq!(unsafe { libc::waitpid(worker, std::ptr::null_mut(), 0) }, worker),
        }
    }
}

async fn each_forked_workers_refund_is_applied() {
    let server = Server::start(&[]);
    let mut command = Command::new(std::env::current_exe().unwrap());
    assert!(command.env(VARIABLE, server.url()).status().unwrap().success());
    assert_eq!(limiter(&server.store(), "100 total").status("key").await.unwrap().remaining(), 41);
}
