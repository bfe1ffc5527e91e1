//! PodPool and PodBlock.
