//! Tells the network around a node of addresses, by ARP, NDP and BGP.

pub mod bgp;
pub mod layer2;
