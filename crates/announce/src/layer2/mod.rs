//! ARP and NDP.
