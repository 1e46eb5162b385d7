//! Blocks that are known only by their address, as in C.
