/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* VXLAN, byte for byte as the tunnel device sends and takes it, so either end may be the slow one. */
#pragma once

#include "packet.h"

#define VXLAN_HAS_VNI bpf_htonl(1 << 27)
#define OUTER_TTL 64
/* The kernel's default range, so that a flow's slow and fast packets take the same links. */
#define FIRST_SOURCE_PORT 32768
#define SOURCE_PORTS 28231

/* All between the outer IP header and the inner one. */
struct vxlan {
	struct udphdr udp;
	__be32 flags;
	__be32 vni;
	struct ethhdr inner;
} __attribute__((packed, aligned(2)));

static __always_inline __u32 overhead(bool outer_v6)
{
	return ip_hlen(outer_v6) + sizeof(struct vxlan);
}

static __always_inline __be16 ether_type(bool v6)
{
	return v6 ? bpf_htons(ETH_P_IPV6) : bpf_htons(ETH_P_IP);
}

/* The inner packet's Ethernet type, if `outer` is a sound tunnel packet to this node; else zero. */
static __always_inline __be16 inner_type(struct __sk_buff *skb, const struct config *config,
					 const struct packet *outer, bool outer_v6)
{
	__u32 at = ETH_HLEN + ip_hlen(outer_v6);
	struct vxlan *vxlan;

	/* The device copies a congestion mark to the inner packet. */
	if (outer->ecn == ECN_CE || !same_address(&outer->ends.destination, &config->tunnel_address))
		return 0;
	vxlan = fetch(skb, at, sizeof(*vxlan));
	if (!vxlan || vxlan->flags != VXLAN_HAS_VNI || vxlan->vni != config->vni)
		return 0;
	return vxlan->inner.h_proto;
}

/*
 * Whether the headers can come off and leave a packet that the kernel still understands.
 * `as_it_is` says that no device will have to cut it into segments.
 */
static __always_inline bool can_strip(const struct __sk_buff *skb, const struct config *config,
				      const struct packet *packet, bool v6, bool outer_v6, bool as_it_is)
{
	if (v6 != outer_v6 && !config->decap_to_ipv4)
		return false;
	/* Older kernels leave it marked as a tunnel's, which misleads whoever segments it. */
	return config->decap_udp || (as_it_is && (packet->protocol == IPPROTO_TCP || !skb->gso_size));
}

static __always_inline bool strip(struct __sk_buff *skb, const struct config *config, bool v6, bool outer_v6)
{
	__u64 flags = BPF_F_ADJ_ROOM_FIXED_GSO | config->decap_udp | (v6 ? config->decap_to_ipv6 : config->decap_to_ipv4);

	return !bpf_skb_adjust_room(skb, -(__s32)overhead(outer_v6), BPF_ADJ_ROOM_MAC, flags);
}

/* Fails, with the packet unchanged, for one that is already a tunnel's. */
static __always_inline bool make_room(struct __sk_buff *skb, bool outer_v6)
{
	__u64 flags = BPF_F_ADJ_ROOM_FIXED_GSO | BPF_F_ADJ_ROOM_ENCAP_L4_UDP | BPF_F_ADJ_ROOM_ENCAP_L2_ETH |
		      BPF_F_ADJ_ROOM_ENCAP_L2(ETH_HLEN) |
		      (outer_v6 ? BPF_F_ADJ_ROOM_ENCAP_L3_IPV6 : BPF_F_ADJ_ROOM_ENCAP_L3_IPV4);

	return skb->len - ETH_HLEN + overhead(outer_v6) <= 0xffff &&
	       !bpf_skb_adjust_room(skb, overhead(outer_v6), BPF_ADJ_ROOM_MAC, flags);
}

static __always_inline bool fill_room(struct __sk_buff *skb, const struct config *config, const struct route *route,
				      const struct packet *packet, __u32 hash, bool v6, bool outer_v6)
{
	__u16 udp_length = skb->len - ETH_HLEN - ip_hlen(outer_v6);
	/* A congestion mark stays on the inner packet alone (RFC 6040). */
	__u8 ecn = packet->ecn == ECN_CE ? 2 : packet->ecn;
	struct {
		union {
			struct ipv6hdr ip6;
			struct {
				__u8 unused[sizeof(struct ipv6hdr) - sizeof(struct iphdr)];
				struct iphdr ip4;
			};
		};
		struct vxlan vxlan;
	} room;

	room.vxlan.udp = (struct udphdr){
		.source = bpf_htons(FIRST_SOURCE_PORT + ((__u64)(hash ^ hash << 16) * SOURCE_PORTS >> 32)),
		.dest = config->tunnel_port,
		.len = bpf_htons(udp_length),
	};
	room.vxlan.flags = VXLAN_HAS_VNI;
	room.vxlan.vni = config->vni;
	__builtin_memcpy(room.vxlan.inner.h_dest, route->tunnel_mac, ETH_ALEN);
	__builtin_memcpy(room.vxlan.inner.h_source, config->tunnel_mac, ETH_ALEN);
	room.vxlan.inner.h_proto = ether_type(v6);
	if (outer_v6) {
		*(__be32 *)&room.ip6 = bpf_htonl(6 << 28 | ecn << 20);
		room.ip6.payload_len = bpf_htons(udp_length);
		room.ip6.nexthdr = IPPROTO_UDP;
		room.ip6.hop_limit = OUTER_TTL;
		store_address(room.ip6.saddr.in6_u.u6_addr32, &config->tunnel_address, true);
		store_address(room.ip6.daddr.in6_u.u6_addr32, &route->via, true);
	} else {
		__be32 *word = (__be32 *)&room.ip4;

		/* A router may fragment it, so it needs an id. */
		word[0] = bpf_htonl(0x45 << 24 | ecn << 16 | (udp_length + sizeof(struct iphdr)));
		word[1] = bpf_get_prandom_u32() & bpf_htonl(0xffff0000);
		word[2] = bpf_htonl(OUTER_TTL << 24 | IPPROTO_UDP << 16);
		word[3] = config->tunnel_address.word[3];
		word[4] = route->via.word[3];
		room.ip4.check = ~fold((__u64)word[0] + word[1] + word[2] + word[3] + word[4]);
	}
	return !bpf_skb_store_bytes(skb, ETH_HLEN, outer_v6 ? (void *)&room.ip6 : (void *)&room.ip4,
				    overhead(outer_v6), BPF_F_RECOMPUTE_CSUM);
}
