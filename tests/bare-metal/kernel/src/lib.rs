//! A small kernel for QEMU's riscv64 `virt` machine. [`port`] is the part to copy.

#![no_std]

extern crate alloc;

pub mod frames;
pub mod heap;
pub mod machine;
pub mod port;
pub mod scheduler;
mod task;
