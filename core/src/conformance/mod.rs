//! Checks for a port.
