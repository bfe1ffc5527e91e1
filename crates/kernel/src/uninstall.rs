//! Removes all that is podwire's from a node's kernel.
