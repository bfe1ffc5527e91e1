//! What the drop-in reference plugins write.
