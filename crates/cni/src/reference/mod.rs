//! The reference plugins.
