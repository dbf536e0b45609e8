//! A name that takes three seconds to look up. The tests' own `getaddrinfo` stands in front of the system's.

use crate::client::eventually;
use crate::{Server, limiter};
use atomic_limiter::{Outage, RedisStore};
use std::time::Duration;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let trials = crate::trials![a_store_connects_again_however_slow_its_name_is];
    let is_possible = cfg!(all(target_os = "linux", target_env = "gnu"));
    trials.into_iter().map(|trial| trial.with_ignored_flag(!is_possible)).collect()
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[unsafe(no_mangle)]
unsafe extern "C" fn getaddrinfo(
    mut host: *const libc::c_char,
    service: *const libc::c_char,
    hints: *const libc::addrinfo,
    found: *mut *mut libc::addrinfo,
) -> libc::c_int {
    type Lookup = unsafe extern "C" fn(
        *const libc::c_char,
        *const libc::c_char,
        *const libc::addrinfo,
        *mut *mut libc::addrinfo,
    ) -> libc::c_int;
    // SAFETY: the arguments are those of the C function, and are passed on to it.
    unsafe {
        if !host.is_null() && std::ffi::CStr::from_ptr(host) == c"slow.test" {
            std::thread::sleep(Duration::from_secs(3));
            host = c"127.0.0.1".as_ptr();
        }
        let real = libc::dlsym(libc::RTLD_NEXT, c"getaddrinfo".as_ptr());
        std::mem::transmute::<*mut libc::c_void, Lookup>(real)(host, service, hints, found)
    }
}

async fn a_store_connects_again_however_slow_its_name_is() {
    let restart = async |timeout| {
        let mut server = Server::start(&[]);
        let store = RedisStore::open(&format!("redis://slow.test:{}", server.port)).unwrap();
        let api = limiter(&store.timeout(timeout).on_outage(Outage::Refuse), "1000/s");
        let works = async || api.try_acquire("key", 1).await.is_ok();
        eventually(works).await;
        server.kill();
        assert!(!works().await);
        server.restart();
        eventually(works).await;
    };
    tokio::join!(restart(Duration::from_secs(10)), restart(Duration::from_millis(300)));
}
