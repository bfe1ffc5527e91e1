//! The allocator and its clerk, against an API server in memory.
#![allow(clippy::unwrap_used)]

mod giving;
mod keeping;
mod properties;
mod support;
