//! The CNI protocol, address records and pod wiring.
