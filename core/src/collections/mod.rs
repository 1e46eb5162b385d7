//! Containers whose growth can be refused.
