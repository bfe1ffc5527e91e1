//! Explains a configuration.
