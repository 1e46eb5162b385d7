//! Sets `cfg(cortex_m)`, which stable Rust has no other way to tell from Cortex-A and Cortex-R.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(cortex_m)");
    let target = std::env::var("TARGET").expect("cargo sets it for build scripts");
    if ["thumbv6m", "thumbv7m", "thumbv7em", "thumbv8m"].iter().any(|m| target.starts_with(m)) {
        println!("cargo::rustc-cfg=cortex_m");
    }
}
