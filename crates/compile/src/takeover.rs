//! Nodes that still have, or once had, a flannel-style network.
