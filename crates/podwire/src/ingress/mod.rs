//! The process `podwire ingress`.
