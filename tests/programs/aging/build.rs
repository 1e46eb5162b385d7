//! Has the loader age the heap. Only the shared library gets this entry point.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-init=heapledger_age_malloc");
}
