// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Carries the packets of established connections past the host's IP stack, and decides nothing.
 *
 * Every check comes before the first write, so a packet that is in any way unusual goes on to
 * nftables as it came.
 */
#include "connection.h"
#include "tunnel.h"

/* On to the next program, if any, and then the stack. */
#define SLOW TC_ACT_UNSPEC

enum origin { FROM_POD, FROM_WIRE, FROM_TUNNEL };

struct arrival {
	enum origin origin;
	/* For FROM_TUNNEL. */
	bool outer_v6;
	const struct address *sender;
};

static __always_inline void count(__u32 counter)
{
	__u64 *packets = bpf_map_lookup_elem(&counters, &counter);

	if (packets)
		++*packets;
}

static __always_inline const struct route *route_to(const struct address *address)
{
	struct range key = {.prefix = 128, .address = *address};

	return bpf_map_lookup_elem(&routes, &key);
}

/* Whether the packet came by the way on which its source address lies. */
static __always_inline bool is_genuine(const struct __sk_buff *skb, struct arrival arrival, const struct address *source)
{
	const struct route *route;

	if (arrival.origin == FROM_POD) {
		const struct pod *pod = bpf_map_lookup_elem(&pods, source);

		return pod && pod->link == skb->ifindex;
	}
	route = route_to(source);
	if (arrival.origin == FROM_WIRE)
		return !route || route->way == WAY_DIRECT;
	return route && route->way >= WAY_TUNNEL_ON_LINK && same_address(&route->via, arrival.sender);
}

/* Asks the routing table. False unless the packet fits and leaves by the uplink. */
static __always_inline bool find_next_hop(struct __sk_buff *skb, const struct config *config, const struct ends *ends,
					  __u8 protocol, __u32 length, bool v6, bool own, struct address *next_hop)
{
	struct bpf_fib_lookup fib = {
		.family = v6 ? AF_INET6 : AF_INET,
		.l4_protocol = protocol,
		.sport = ends->port[0],
		.dport = ends->port[1],
		.tot_len = length,
		.ifindex = own ? config->uplink : skb->ifindex,
	};
	long result;

	store_address(fib.ipv6_src, &ends->source, v6);
	store_address(fib.ipv6_dst, &ends->destination, v6);
	result = bpf_fib_lookup(skb, &fib, sizeof(fib), own ? BPF_FIB_LOOKUP_OUTPUT : 0);
	load_address(next_hop, fib.ipv6_dst, fib.family == AF_INET6);
	return result == BPF_FIB_LKUP_RET_SUCCESS && fib.ifindex == config->uplink;
}

static __always_inline int send_on_uplink(const struct config *config, const struct address *next_hop, enum counter way)
{
	bool v6 = !is_ipv4(next_hop);
	struct bpf_redir_neigh neighbour = {.nh_family = v6 ? AF_INET6 : AF_INET};

	store_address(neighbour.ipv6_nh, next_hop, v6);
	count(way);
	return bpf_redirect_neigh(config->uplink, &neighbour, sizeof(neighbour), 0);
}

static __always_inline int send_to_pod(struct __sk_buff *skb, const struct config *config, const struct pod *pod, bool v6)
{
	struct ethhdr *ethernet = peek(skb, 0, ETH_HLEN);

	if (!ethernet)
		return TC_ACT_SHOT;
	__builtin_memcpy(ethernet->h_dest, pod->mac, ETH_ALEN);
	__builtin_memcpy(ethernet->h_source, config->gateway_mac, ETH_ALEN);
	ethernet->h_proto = ether_type(v6);
	count(TO_POD);
	return bpf_redirect_peer(pod->link, 0);
}

static __always_inline int send_in_tunnel(struct __sk_buff *skb, const struct config *config, const struct route *route,
					  const struct packet *packet, const struct ends *to, bool v6, bool outer_v6)
{
	__u32 hash = bpf_get_hash_recalc(skb);
	struct address next_hop = route->via;

	if (route->way == WAY_TUNNEL_ROUTED) {
		struct ends outer = {config->tunnel_address, route->via, {{hash, config->tunnel_port}}};
		__u32 length = packet->wire_length + overhead(outer_v6);

		if (!find_next_hop(skb, config, &outer, IPPROTO_UDP, length, outer_v6, true, &next_hop))
			return SLOW;
	}
	if (!make_room(skb, outer_v6))
		return SLOW;
	if (!fill_room(skb, config, route, packet, hash, v6, outer_v6) ||
	    !rewrite(skb, ETH_HLEN + overhead(outer_v6), v6, packet, to))
		return TC_ACT_SHOT;
	return send_on_uplink(config, &next_hop, TO_TUNNEL);
}

static __always_inline int forward(struct __sk_buff *skb, const struct config *config, struct arrival arrival,
				   const struct packet *packet, bool v6)
{
	const struct route *route = NULL;
	struct address next_hop = {};
	const struct pod *pod;
	struct ends to;

	if (!translate(skb, config, packet, v6, &to) || !is_genuine(skb, arrival, &packet->ends.source))
		return SLOW;

	pod = bpf_map_lookup_elem(&pods, &to.destination);
	if (pod) {
		if (packet->wire_length > pod->mtu)
			return SLOW;
	} else if (!config->uplink) {
		return SLOW;
	} else if ((route = route_to(&to.destination))) {
		if (route->way == WAY_LOCAL || packet->wire_length > route->mtu || arrival.origin == FROM_TUNNEL)
			return SLOW;
		if (route->way != WAY_DIRECT)
			return is_ipv4(&route->via) ? send_in_tunnel(skb, config, route, packet, &to, v6, false) :
						      send_in_tunnel(skb, config, route, packet, &to, v6, true);
		next_hop = route->via;
	} else {
		/* The kernel routes between translating the destination and translating the source. */
		struct ends routed = {packet->ends.source, to.destination, {{packet->ends.port[0], to.port[1]}}};

		/* nftables looks at every packet that could pass for a node's tunnel packet. */
		if (to.port[1] == config->tunnel_port ||
		    !find_next_hop(skb, config, &routed, packet->protocol, packet->wire_length, v6, false, &next_hop))
			return SLOW;
	}

	if (arrival.origin == FROM_TUNNEL &&
	    !(can_strip(skb, config, packet, v6, arrival.outer_v6, pod) && strip(skb, config, v6, arrival.outer_v6)))
		return SLOW;
	if (!rewrite(skb, ETH_HLEN, v6, packet, &to))
		return TC_ACT_SHOT;
	return pod ? send_to_pod(skb, config, pod, v6) : send_on_uplink(config, &next_hop, route ? TO_DIRECT : TO_OUTSIDE);
}

static __always_inline int from_tunnel(struct __sk_buff *skb, const struct config *config, const struct packet *outer,
				       bool outer_v6)
{
	struct arrival arrival = {FROM_TUNNEL, outer_v6, &outer->ends.source};
	__be16 type = inner_type(skb, config, outer, outer_v6);
	__u32 at = ETH_HLEN + overhead(outer_v6);
	struct packet inner;

	if (type == ether_type(false))
		return parse(skb, at, false, &inner) ? forward(skb, config, arrival, &inner, false) : SLOW;
	if (type == ether_type(true))
		return parse(skb, at, true, &inner) ? forward(skb, config, arrival, &inner, true) : SLOW;
	return SLOW;
}

static __always_inline int receive_ip(struct __sk_buff *skb, enum origin origin, bool v6)
{
	const struct config *settings = bpf_map_lookup_elem(&config, &(__u32){0});
	struct packet packet;

	if (!settings || !parse(skb, ETH_HLEN, v6, &packet))
		return SLOW;
	if (origin == FROM_WIRE && packet.protocol == IPPROTO_UDP && packet.ends.port[1] == settings->tunnel_port)
		return from_tunnel(skb, settings, &packet, v6);
	return forward(skb, settings, (struct arrival){origin}, &packet, v6);
}

static __always_inline int receive(struct __sk_buff *skb, enum origin origin)
{
	if (skb->pkt_type != PACKET_HOST || skb->vlan_present)
		return SLOW;
	if (skb->protocol == ether_type(false))
		return receive_ip(skb, origin, false);
	if (skb->protocol == ether_type(true))
		return receive_ip(skb, origin, true);
	return SLOW;
}

SEC("tc")
int podwire_pod(struct __sk_buff *skb)
{
	return receive(skb, FROM_POD);
}

SEC("tc")
int podwire_uplink(struct __sk_buff *skb)
{
	return receive(skb, FROM_WIRE);
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
