//! Judges requests between pods by method and path.
