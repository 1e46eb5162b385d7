//! Has the loader start the preload. Only the shared library gets this entry point, so a program
//! that links the crate or the static library never reads the environment. Only the shared library
//! is laid out by `preload.ld`, too.

use std::env;
use std::process::{Command, Stdio};

fn main() {
    let is = |key: &str, values: &[&str]| {
        env::var(format!("CARGO_CFG_TARGET_{key}")).is_ok_and(|value| values.contains(&&*value))
    };
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=preload.ld");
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
            let script: String = format!("-T{}/preload.ld", variable("CARGO_MANIFEST_DIR"));
            if linker_accepts(&script) {
                println!("cargo::rustc-link-arg-cdylib={script}");
            }
        }
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// Whether an empty library links with this argument. GNU ld and lld can insert a script, but gold and
/// mold cannot.
fn linker_accepts(argument: &str) -> bool {
    let mut rustc: Command = Command::new(variable("RUSTC"));
    rustc.args(["-", "--crate-type=cdylib", "--target", &variable("TARGET")]);
    rustc.args(["--out-dir", &variable("OUT_DIR"), &format!("-Clink-arg={argument}")]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
    rustc.stdin(Stdio::null()).output().is_ok_and(|output| output.status.success())
}
