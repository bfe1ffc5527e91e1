//! The real binary as a CNI plugin, in network namespaces, with a stand-in for the agent. Needs root.
#![allow(clippy::unwrap_used)]

mod addresses;
mod agent;
mod capabilities;
mod install;
mod kill;
mod lifecycle;
mod protocol;
mod ranges;
mod support;
