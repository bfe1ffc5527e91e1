//! Manifests in, routes out. Every scenario is also run in reverse, one object at a time, and taken apart again.
#![cfg(test)]

mod changes;
mod matching;
mod references;
mod support;
