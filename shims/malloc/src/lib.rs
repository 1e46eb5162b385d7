//! The malloc family, on heapledger.
