//! Pod address pools: what blocks count for, what an agent and the controller do, and the two together.
#![cfg(test)]

mod api;
mod grantor;
mod holder;
mod map;
mod simulation;
mod support;
