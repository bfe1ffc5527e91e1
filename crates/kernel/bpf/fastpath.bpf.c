// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Carries the packets of established connections past the host's IP stack, and decides nothing.
 *
 * Every check comes before the first write, so a packet that is in any way unusual goes on to
 * nftables as it came. For the packets that nftables must see, it also does the tunnel device's work
 * of adding and stripping the outer headers, which spares them a second trip through the stack.
 */
#include "connection.h"
#include "tunnel.h"

/* On to the next program, if any, and then the stack. */
#define SLOW TC_ACT_UNSPEC
#define DNS_PORT 53

enum origin { FROM_POD, FROM_WIRE, FROM_TUNNEL, FROM_STACK };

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
static __always_inline bool is_genuine(const struct __sk_buff *skb, enum origin origin, const struct address *source)
{
	const struct route *route;

	if (origin == FROM_POD) {
		const struct pod *pod = bpf_map_lookup_elem(&pods, source);

		return pod && pod->link == skb->ifindex;
	}
	route = route_to(source);
	return !route || route->way == WAY_DIRECT;
}

/* Asks the routing table. False unless the packet fits and leaves by the uplink, to a known neighbour. */
static __always_inline bool find_next_hop(struct __sk_buff *skb, const struct config *config, const struct ends *ends,
					  __u8 protocol, __u32 length, bool v6, struct address *next_hop)
{
	struct bpf_fib_lookup fib = {
		.family = v6 ? AF_INET6 : AF_INET,
		.l4_protocol = protocol,
		.sport = ends->port[0],
		.dport = ends->port[1],
		.tot_len = length,
		.ifindex = skb->ifindex,
	};
	long result;

	store_address(fib.ipv6_src, &ends->source, v6);
	store_address(fib.ipv6_dst, &ends->destination, v6);
	result = bpf_fib_lookup(skb, &fib, sizeof(fib), 0);
	load_address(next_hop, fib.ipv6_dst, fib.family == AF_INET6);
	return result == BPF_FIB_LKUP_RET_SUCCESS && fib.ifindex == config->uplink;
}

static __always_inline int send_on_uplink(const struct config *config, const struct address *next_hop)
{
	bool v6 = !is_ipv4(next_hop);
	struct bpf_redir_neigh neighbour = {.nh_family = v6 ? AF_INET6 : AF_INET};

	store_address(neighbour.ipv6_nh, next_hop, v6);
	return bpf_redirect_neigh(config->uplink, &neighbour, sizeof(neighbour), 0);
}

static __always_inline bool address_frame(struct __sk_buff *skb, const __u8 *to, const __u8 *from, bool v6)
{
	struct ethhdr *ethernet = peek(skb, 0, ETH_HLEN);

	if (!ethernet)
		return false;
	__builtin_memcpy(ethernet->h_dest, to, ETH_ALEN);
	__builtin_memcpy(ethernet->h_source, from, ETH_ALEN);
	ethernet->h_proto = ether_type(v6);
	return true;
}

/* Without `to`, the stack has already translated the packet and counted its hop. */
static __always_inline int wrap(struct __sk_buff *skb, const struct config *config, const struct route *route,
				const struct packet *packet, const struct ends *to, bool v6, bool outer_v6)
{
	__u32 hash = bpf_get_hash_recalc(skb);
	struct address next_hop = route->via;

	/*
	 * The stack's packet may still hold its route into the tunnel. If it had to wait for ARP, the kernel
	 * would then address it to that route's neighbour. The lookup fails where it would have to wait.
	 */
	if (route->way == WAY_TUNNEL_ROUTED || !to) {
		struct ends outer = {config->tunnel_address, route->via, {{hash, config->tunnel_port}}};
		__u32 length = packet->wire_length + overhead(outer_v6);

		if (!find_next_hop(skb, config, &outer, IPPROTO_UDP, length, outer_v6, &next_hop))
			return SLOW;
	}
	if (!make_room(skb, outer_v6))
		return SLOW;
	if (!fill_room(skb, config, route, packet, hash, v6, outer_v6))
		return TC_ACT_SHOT;
	if (to) {
		if (!rewrite(skb, ETH_HLEN + overhead(outer_v6), v6, packet, to))
			return TC_ACT_SHOT;
		count(TO_TUNNEL);
	}
	return send_on_uplink(config, &next_hop);
}

static __always_inline int send_in_tunnel(struct __sk_buff *skb, const struct config *config, const struct route *route,
					  const struct packet *packet, const struct ends *to, bool v6)
{
	return is_ipv4(&route->via) ? wrap(skb, config, route, packet, to, v6, false) :
				      wrap(skb, config, route, packet, to, v6, true);
}

/* `outer_v6` counts only for FROM_TUNNEL. */
static __always_inline int forward(struct __sk_buff *skb, const struct config *config, enum origin origin,
				   const struct packet *packet, bool v6, bool outer_v6)
{
	const struct route *route = NULL;
	struct address next_hop = {};
	const struct pod *pod;
	struct ends to;

	/* nftables keeps a DNS query on this node, also one whose flow once went to another's agent. */
	if (packet->protocol == IPPROTO_UDP && packet->ends.port[1] == bpf_htons(DNS_PORT))
		return SLOW;
	if (packet->opens_or_closes || !translate(skb, config, packet, v6, &to))
		return SLOW;
	if (origin != FROM_TUNNEL && !is_genuine(skb, origin, &packet->ends.source))
		return SLOW;

	pod = bpf_map_lookup_elem(&pods, &to.destination);
	if (pod) {
		if (packet->wire_length > pod->mtu)
			return SLOW;
	} else if (!config->uplink) {
		return SLOW;
	} else if ((route = route_to(&to.destination))) {
		if (route->way == WAY_STACK || packet->wire_length > route->mtu || origin == FROM_TUNNEL)
			return SLOW;
		if (route->way != WAY_DIRECT)
			return send_in_tunnel(skb, config, route, packet, &to, v6);
		next_hop = route->via;
	} else {
		/* The kernel routes between translating the destination and translating the source. */
		struct ends routed = {packet->ends.source, to.destination, {{packet->ends.port[0], to.port[1]}}};

		/* nftables looks at every packet that could pass for a node's tunnel packet. */
		if (to.port[1] == config->tunnel_port ||
		    !find_next_hop(skb, config, &routed, packet->protocol, packet->wire_length, v6, &next_hop))
			return SLOW;
	}

	if (origin == FROM_TUNNEL && !(can_strip(skb, config, packet, v6, outer_v6, pod) && strip(skb, config, v6, outer_v6)))
		return SLOW;
	if (!rewrite(skb, ETH_HLEN, v6, packet, &to))
		return TC_ACT_SHOT;
	if (!pod) {
		count(route ? TO_DIRECT : TO_OUTSIDE);
		return send_on_uplink(config, &next_hop);
	}
	count(TO_POD);
	return address_frame(skb, pod->mac, config->gateway_mac, v6) ? bpf_redirect_peer(pod->link, 0) : TC_ACT_SHOT;
}

static __always_inline int unwrap(struct __sk_buff *skb, const struct config *config, const struct address *sender,
				  bool v6, bool outer_v6)
{
	const struct route *route;
	struct packet packet;
	int verdict;

	if (!parse(skb, ETH_HLEN + overhead(outer_v6), v6, &packet))
		return SLOW;
	/* The sender must be the node on which the inner source lives. */
	route = route_to(&packet.ends.source);
	if (!route || route->way < WAY_TUNNEL_ON_LINK || !same_address(&route->via, sender))
		return SLOW;
	verdict = forward(skb, config, FROM_TUNNEL, &packet, v6, outer_v6);
	if (verdict != SLOW)
		return verdict;

	/* On to nftables, as if the tunnel device had received it. */
	if (!can_strip(skb, config, &packet, v6, outer_v6, !skb->gso_size) || !strip(skb, config, v6, outer_v6))
		return SLOW;
	if (!address_frame(skb, config->tunnel_mac, route->tunnel_mac, v6))
		return TC_ACT_SHOT;
	return bpf_redirect(config->tunnel_device, BPF_F_INGRESS);
}

static __always_inline int from_tunnel(struct __sk_buff *skb, const struct config *config, const struct packet *outer,
				       bool outer_v6)
{
	__be16 type = inner_type(skb, config, outer, outer_v6);

	if (type == ether_type(false))
		return unwrap(skb, config, &outer->ends.source, false, outer_v6);
	if (type == ether_type(true))
		return unwrap(skb, config, &outer->ends.source, true, outer_v6);
	return SLOW;
}

static __always_inline int to_tunnel(struct __sk_buff *skb, const struct config *config, const struct packet *packet, bool v6)
{
	const struct route *route = route_to(&packet->ends.destination);

	if (!config->uplink || !route || route->way < WAY_TUNNEL_ON_LINK || packet->wire_length > route->mtu)
		return SLOW;
	return send_in_tunnel(skb, config, route, packet, NULL, v6);
}

static __always_inline int receive_ip(struct __sk_buff *skb, enum origin origin, bool v6)
{
	const struct config *settings = bpf_map_lookup_elem(&config, &(__u32){0});
	struct packet packet;

	if (!settings || !parse(skb, ETH_HLEN, v6, &packet))
		return SLOW;
	if (origin == FROM_STACK)
		return to_tunnel(skb, settings, &packet, v6);
	if (origin == FROM_WIRE && packet.protocol == IPPROTO_UDP && packet.ends.port[1] == settings->tunnel_port)
		return from_tunnel(skb, settings, &packet, v6);
	return forward(skb, settings, origin, &packet, v6, false);
}

static __always_inline int receive(struct __sk_buff *skb, enum origin origin)
{
	if ((origin != FROM_STACK && skb->pkt_type != PACKET_HOST) || skb->vlan_present)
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

/* On the tunnel device's way out. */
SEC("tc")
int podwire_tunnel(struct __sk_buff *skb)
{
	return receive(skb, FROM_STACK);
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
