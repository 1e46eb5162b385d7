//! The endpoint on bare jemalloc.

mod endpoint;

#[global_allocator]
static HEAP: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() {
    endpoint::serve(match std::env::args().nth(1).as_deref() {
        Some("serve-empty-layer") => endpoint::app().layer(tower::layer::util::Identity::new()),
        _ => endpoint::app(),
    });
}
