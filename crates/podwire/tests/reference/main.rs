//! The drop-in reference plugins, beside the originals and under real runtimes.
#![allow(clippy::unwrap_used, clippy::print_stdout)]

mod bridge;
mod chained;
mod differential;
mod host_local;
mod install;
mod observe;
mod own;
mod podman;
mod site;
