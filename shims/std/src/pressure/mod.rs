//! Watching real memory.
