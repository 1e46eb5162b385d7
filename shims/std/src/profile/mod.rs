//! Live-heap profiles.
