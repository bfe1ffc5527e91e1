//! What the controller writes on PodBlocks.
