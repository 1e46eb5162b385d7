//! Has the loader start the preload. Only the shared library gets this entry point, so a program
//! that links the crate or the static library never reads the environment.

use std::env;

fn main() {
    let is = |key: &str, values: &[&str]| {
        env::var(format!("CARGO_CFG_TARGET_{key}")).is_ok_and(|value| values.contains(&&*value))
    };
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(supported, preload)");
    if is("OS", &["linux"])
        && is("ENV", &["gnu", "musl"])
        && is("ARCH", &["x86_64", "aarch64"])
        && is("POINTER_WIDTH", &["64"])
    {
        println!("cargo::rustc-cfg=supported");
        if env::var_os("CARGO_FEATURE_PRELOAD").is_some() && is("ENV", &["gnu"]) {
            println!("cargo::rustc-cfg=preload");
            println!("cargo::rustc-link-arg-cdylib=-Wl,-init=heapledger_preload_start");
        }
    }
}
