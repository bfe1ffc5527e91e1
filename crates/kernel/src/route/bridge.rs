//! Bridges and their ports.
