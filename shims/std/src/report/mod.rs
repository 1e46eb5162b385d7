//! Showing where the memory is.
