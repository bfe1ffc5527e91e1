//! The devices and rules of an earlier network.
