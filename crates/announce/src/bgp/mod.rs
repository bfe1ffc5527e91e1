//! A BGP speaker that only announces.
