//! Readings of real memory.
