//! Turns on loom's atomics, and the features that have models, for this copy of the source.
//! The cfg is private because a global `--cfg loom` would change tokio and other dependencies.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(atomic_limiter_loom)");
    println!("cargo::rustc-check-cfg=cfg(feature, values(any()))");
    println!("cargo::rustc-cfg=atomic_limiter_loom");
    println!("cargo::rustc-cfg=feature=\"std\"");
    println!("cargo::rustc-cfg=feature=\"keyed\"");
    println!("cargo::rustc-cfg=feature=\"_named\"");
    println!("cargo::rustc-cfg=feature=\"sharded\"");
}
