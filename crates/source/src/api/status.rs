//! What the controller writes on Services and resources.
