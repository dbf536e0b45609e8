//! A library with its own panic handler and no allocator. If the crate brought in `std` there would
//! be two handlers, and if it brought in `alloc` an allocator would be missing.
#![no_std]

use atomic_limiter::{AtomicBucket, Quota, Rate};
use core::time::Duration;

const RATE: Rate = Rate::new(Quota::per_period(5, Duration::from_millis(250)).burst(10));
static BUCKET: AtomicBucket = AtomicBucket::new();

pub fn admit(milliseconds: u64) -> bool {
    BUCKET.try_acquire(&RATE, || Duration::from_millis(milliseconds), 1).is_ok()
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
