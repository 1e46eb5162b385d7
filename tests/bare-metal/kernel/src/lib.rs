//! The lower half of a small kernel for QEMU's riscv64 `virt` machine. [`port`] is the part to copy.

#![no_std]

pub mod frames;
pub mod heap;
pub mod machine;
pub mod port;
