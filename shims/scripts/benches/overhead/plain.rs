//! The comparison with a program whose global allocator is the system's.

mod scripts;

fn main() {
    scripts::compare_all();
}
