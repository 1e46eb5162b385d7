//! Sends zstd's contexts through the TPC-H example's meter: see `examples/tpch/zstd.rs`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-examples=-Wl,--wrap=ZSTD_createDCtx,--wrap=ZSTD_freeDCtx");
}
