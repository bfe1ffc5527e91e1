//! Links, routes, nftables, conntrack and the BPF fast path.
