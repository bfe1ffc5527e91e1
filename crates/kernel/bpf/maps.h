/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What the agent tells the fast path. src/fastpath/maps.rs has the same layouts. */
#pragma once

#include "kernel.h"

/* An IPv4 address is kept as ::ffff:a.b.c.d. */
struct address {
	__be32 word[4];
};

/* How far a connection has come. */
enum stage { TCP_OPEN, TCP_HALF_CLOSED, UDP_ANSWERED, STAGES, NOT_CARRIED = STAGES };

struct timeout {
	__u32 milliseconds;
	/* In jiffies. With less than this left, the entry gets its full time again. */
	__u32 renew_below;
};

struct config {
	struct address tunnel_address;
	/* Zero where the uplink is not Ethernet. */
	__u32 uplink;
	__u32 tunnel_device;
	__u32 stamp_mask;
	__u32 stamp;
	struct timeout timeouts[STAGES];
	/* Flags of bpf_skb_adjust_room that older kernels lack; zero there. */
	__u32 decap_to_ipv4;
	__u32 decap_to_ipv6;
	__u32 decap_udp;
	__be32 vni;
	__be16 tunnel_port;
	__u8 gateway_mac[ETH_ALEN];
	__u8 tunnel_mac[ETH_ALEN];
	__u8 padding[2];
};

struct pod {
#ifdef VARIANT
	__u32 unused;
#endif
	__u32 link;
	__u32 mtu;
	__u8 mac[ETH_ALEN];
	__u8 padding[2];
};

enum way {
	/* This node's own range, or one that lies behind a device which the programs do not serve. */
	WAY_STACK,
	WAY_DIRECT,
	WAY_TUNNEL_ON_LINK,
	WAY_TUNNEL_ROUTED,
};

struct range {
	__u32 prefix;
	struct address address;
};

struct route {
	struct address via;
	__u32 mtu;
	__u8 tunnel_mac[ETH_ALEN];
	__u16 way;
};

enum counter { TO_POD, TO_TUNNEL, TO_DIRECT, TO_OUTSIDE, COUNTERS };

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct config);
} config SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 4096);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct address);
	__type(value, struct pod);
} pods SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(max_entries, 1 << 20);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct range);
	__type(value, struct route);
} routes SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, COUNTERS);
	__type(key, __u32);
	__type(value, __u64);
} counters SEC(".maps");
