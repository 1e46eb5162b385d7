//! A tokio service, as a workload.
