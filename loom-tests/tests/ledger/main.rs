//! The ledger's races. They are one program, so that each storage is compiled only once.

mod arrivals;
mod callbacks;
mod credits;
mod figures;
mod fork;
mod growth;
mod lifetimes;
mod limits;
mod overflow;
mod pool;
mod recall;
mod retirement;
