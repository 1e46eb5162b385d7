//! The Rust half of a Linux module that charges every page frame to the process that took it.
//! `module.h` declares what the C half sees of it. [`port`] is the part to copy.

#![no_std]

mod kmalloc;
mod port;
mod processes;
mod report;
