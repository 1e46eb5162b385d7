//! The comparison with a program whose global allocator is a `Tracked`. mlua's own limit then gains
//! from that allocator's cache.

mod scripts;

#[global_allocator]
static HEAP: heapledger::Tracked = heapledger::Tracked::system();

fn main() {
    scripts::compare_all();
}
