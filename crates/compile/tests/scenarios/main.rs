//! Objects in, Tables out, as `node-0` sees them. Every scenario is also run in reverse, one object at
//! a time, and taken apart again.
#![cfg(test)]

mod addresses;
mod announcements;
mod endpoints;
mod network;
mod policy;
mod support;
