//! `podwire why`: each fault is planted, named by the real command, and cured by the fix that it prints.
#![allow(clippy::unwrap_used)]

mod cases;
#[path = "../fixes/mod.rs"]
mod fixes;
mod nodes;
mod objects;
mod offline;
mod world;
