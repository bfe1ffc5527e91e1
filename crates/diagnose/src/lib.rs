//! Facts in, findings out. There is no I/O here, and every verdict comes from the compiled Tables.

mod balancer;
mod capabilities;
mod cluster;
pub mod doctor;
pub mod fix;
mod http;
mod moving;
pub mod near;
pub mod plan;
pub mod reach;
pub mod why;
pub mod words;

pub use cluster::Cluster;
pub use fix::Fix;
