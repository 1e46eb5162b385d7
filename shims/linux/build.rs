//! Finds jemalloc's quantum as `tikv-jemalloc-sys` does, since that crate does not export it.

use std::env;

fn main() {
    let name = "JEMALLOC_SYS_WITH_LG_QUANTUM";
    let target = env::var("TARGET").unwrap_or_default().to_uppercase().replace('-', "_");
    let asked = [format!("{target}_{name}"), name.to_owned()].iter().find_map(|name| {
        println!("cargo::rerun-if-env-changed={name}");
        env::var(name).ok()
    });
    let usual = match env::var("CARGO_CFG_TARGET_ARCH").as_deref() {
        Ok("arm" | "m68k" | "mips" | "mips32r6") => 3,
        _ => 4,
    };
    let bits: u32 = asked.and_then(|bits| bits.parse().ok()).unwrap_or(usual);
    println!("cargo::rustc-env=LG_QUANTUM={bits}");
}
