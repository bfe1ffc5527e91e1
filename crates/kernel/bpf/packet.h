/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Reads and rewrites the IP, TCP and UDP headers. `v6` is a constant wherever these are inlined. */
#pragma once

#include "maps.h"

#define IP_FRAGMENT_BITS bpf_htons(0x3fff)
#define ECN_MASK 3
#define ECN_CE 3
#define TCP_FIN_SYN_RST_ACK 0x17
#define TCP_ACK 0x10
#define TCP_HLEN 20

struct ends {
	struct address source;
	struct address destination;
	union {
		__be16 port[2];
		__be32 ports;
	};
};

struct packet {
	struct ends ends;
	/* The IP length of the packet, or of the longest segment that it will be cut into. */
	__u32 wire_length;
	__u8 protocol;
	__u8 ecn;
	/* TCP with SYN, FIN or RST, which conntrack must see. */
	bool opens_or_closes;
};

static __always_inline __u32 ip_hlen(bool v6)
{
	return v6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr);
}

static __always_inline bool is_ipv4(const struct address *address)
{
	return !address->word[0] && !address->word[1] && address->word[2] == bpf_htonl(0xffff);
}

static __always_inline bool same_address(const struct address *a, const struct address *b)
{
	return !((a->word[3] ^ b->word[3]) | (a->word[2] ^ b->word[2]) | (a->word[1] ^ b->word[1]) |
		 (a->word[0] ^ b->word[0]));
}

static __always_inline void load_address(struct address *to, const __be32 *from, bool v6)
{
	if (v6)
		*to = (struct address){{from[0], from[1], from[2], from[3]}};
	else
		*to = (struct address){{0, 0, bpf_htonl(0xffff), from[0]}};
}

static __always_inline void store_address(__be32 *to, const struct address *from, bool v6)
{
	if (v6)
		__builtin_memcpy(to, from, sizeof(*from));
	else
		to[0] = from->word[3];
}

/* The bytes at `offset`, if they are in the packet's linear part. */
static __always_inline void *peek(struct __sk_buff *skb, __u32 offset, __u32 length)
{
	void *data, *end;

	/* In C, clang would keep the fields' addresses in registers, which the verifier refuses. */
	asm volatile("%0 = *(u32 *)(%2 + %3)\n"
		     "%1 = *(u32 *)(%2 + %4)"
		     : "=&r"(data), "=r"(end)
		     : "r"(skb), "i"(__builtin_offsetof(struct __sk_buff, data)), "i"(__builtin_offsetof(struct __sk_buff, data_end)));
	return data + offset + length <= end ? data + offset : NULL;
}

/* As peek, also where a driver left them in a page. Spoils earlier pointers into the packet. */
static __always_inline void *fetch(struct __sk_buff *skb, __u32 offset, __u32 length)
{
	void *start = peek(skb, offset, length);

	return start || bpf_skb_pull_data(skb, offset + length) ? start : peek(skb, offset, length);
}

/* False for all but a whole TCP or UDP packet, without IP options, that may go one hop further. */
static __always_inline bool parse(struct __sk_buff *skb, __u32 at, bool v6, struct packet *packet)
{
	void *header = fetch(skb, at, ip_hlen(v6) + sizeof(struct udphdr));
	__u32 length, transport_hlen = sizeof(struct udphdr);

	if (!header)
		return false;
	if (v6) {
		struct ipv6hdr *ip = header;

		if (ip->version != 6 || ip->hop_limit <= 1)
			return false;
		load_address(&packet->ends.source, ip->saddr.in6_u.u6_addr32, v6);
		load_address(&packet->ends.destination, ip->daddr.in6_u.u6_addr32, v6);
		packet->protocol = ip->nexthdr;
		packet->ecn = ip->flow_lbl[0] >> 4 & ECN_MASK;
		length = sizeof(*ip) + bpf_ntohs(ip->payload_len);
	} else {
		struct iphdr *ip = header;

		if (*(__u8 *)ip != 0x45 || ip->frag_off & IP_FRAGMENT_BITS || ip->ttl <= 1)
			return false;
		load_address(&packet->ends.source, &ip->saddr, v6);
		load_address(&packet->ends.destination, &ip->daddr, v6);
		packet->protocol = ip->protocol;
		packet->ecn = ip->tos & ECN_MASK;
		length = bpf_ntohs(ip->tot_len);
	}
	packet->ends.ports = *(__be32 *)(header + ip_hlen(v6));
	packet->opens_or_closes = false;
	if (at + length > skb->len)
		return false;

	if (packet->protocol == IPPROTO_TCP) {
		__u8 *tcp = fetch(skb, at + ip_hlen(v6), TCP_HLEN);

		if (!tcp)
			return false;
		packet->opens_or_closes = (tcp[13] & TCP_FIN_SYN_RST_ACK) != TCP_ACK;
		transport_hlen = (tcp[12] >> 4) * 4;
	} else if (packet->protocol != IPPROTO_UDP) {
		return false;
	}
	packet->wire_length = skb->gso_size ? ip_hlen(v6) + transport_hlen + skb->gso_size : skb->len - at;
	return length >= ip_hlen(v6) + transport_hlen;
}

static __always_inline __u16 fold(__u64 sum)
{
	sum = (sum & 0xffffffff) + (sum >> 32);
	sum = (sum & 0xffff) + (sum >> 16);
	sum = (sum & 0xffff) + (sum >> 16);
	return (sum & 0xffff) + (sum >> 16);
}

/* What the change of addresses adds to a one's complement sum. */
static __always_inline __u64 address_change(const struct ends *from, const struct ends *to, bool v6)
{
	__u64 sum = 0;

#pragma unroll
	for (int i = v6 ? 0 : 3; i < 4; i++)
		sum += (__u64)~from->source.word[i] + to->source.word[i] + ~from->destination.word[i] +
		       to->destination.word[i];
	return sum;
}

/* Gives the packet at `at` its new ends, and counts the hop. */
static __always_inline bool rewrite(struct __sk_buff *skb, __u32 at, bool v6, const struct packet *packet,
				    const struct ends *to)
{
	const struct ends *from = &packet->ends;
	bool udp = packet->protocol == IPPROTO_UDP;
	__u32 checksum_at = at + ip_hlen(v6) + (udp ? 6 : 16);
	/* A UDP checksum of zero means that there is none. */
	__u64 flags = udp ? BPF_F_MARK_MANGLED_0 : 0;
	__u16 change = fold(address_change(from, to, v6));
	void *header = peek(skb, at, ip_hlen(v6) + sizeof(to->ports));

	if (!header)
		return false;
	*(__be32 *)(header + ip_hlen(v6)) = to->ports;
	if (v6) {
		struct ipv6hdr ip = *(struct ipv6hdr *)header;

		ip.hop_limit--;
		store_address(ip.saddr.in6_u.u6_addr32, &to->source, v6);
		store_address(ip.daddr.in6_u.u6_addr32, &to->destination, v6);
		/* No header checksum makes up for the change, so a sum that the NIC gave must follow it. */
		if (bpf_skb_store_bytes(skb, at, &ip, sizeof(ip), BPF_F_RECOMPUTE_CSUM))
			return false;
	} else {
		struct iphdr *ip = header;

		ip->ttl--;
		store_address(&ip->saddr, &to->source, v6);
		store_address(&ip->daddr, &to->destination, v6);
		ip->check = ~fold((__u64)(__u16)~ip->check + change + (__u16)~bpf_htons(0x0100));
	}
	if (change != 0xffff && bpf_l4_csum_replace(skb, checksum_at, 0, change, flags | BPF_F_PSEUDO_HDR))
		return false;
	return from->ports == to->ports ||
	       !bpf_l4_csum_replace(skb, checksum_at, from->ports, to->ports, flags | sizeof(to->ports));
}
