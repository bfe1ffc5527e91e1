//! Cluster to Tables, as a pure and incremental function.
