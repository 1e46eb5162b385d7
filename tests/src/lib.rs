//! What heapledger's tests share.

pub mod heap;
pub mod sim;
