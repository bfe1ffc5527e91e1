/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Asks conntrack what nftables decided for a connection, and keeps its entry alive. */
#pragma once

#include "packet.h"

/*
 * The low half of udp.stream_ts, byte by byte. The verifier holds a load from a union against the first member that
 * covers it, which is an array of bytes in kernels with DCCP (most before 6.16).
 */
static __always_inline __u32 stream_time(const struct nf_conn *ct)
{
	const volatile __u8 *byte = (const volatile __u8 *)&ct->proto.udp.stream_ts;

	return byte[0] | byte[1] << 8 | byte[2] << 16 | (__u32)byte[3] << 24;
}

/*
 * Conntrack must see TCP's handshake, both FINs and the last ACK, because BPF cannot write its state. An entry that
 * stops short of TIME_WAIT would hand its backend to the next connection from that port.
 */
static __always_inline enum stage stage_of(const struct nf_conn *ct, __u8 protocol, __u64 now)
{
	unsigned long status = ct->status;

	if (!(status & IPS_SEEN_REPLY) || status & (IPS_DYING | IPS_HELPER | IPS_SEQ_ADJUST))
		return NOT_CARRIED;
	if (protocol == IPPROTO_TCP) {
		__u8 state = ct->proto.tcp.state;

		if (state == TCP_CONNTRACK_ESTABLISHED)
			return TCP_OPEN;
		if (status & IPS_ASSURED && (state == TCP_CONNTRACK_FIN_WAIT || state == TCP_CONNTRACK_CLOSE_WAIT))
			return TCP_HALF_CLOSED;
		return NOT_CARRIED;
	}
	/* A UDP flow that lasts goes the slow way once more, so that conntrack takes it for a stream. */
	return status & IPS_ASSURED || (__s32)(stream_time(ct) - (__u32)now) > 0 ? UDP_ANSWERED : NOT_CARRIED;
}

/* A packet leaves as the mirror image of what conntrack expects from the other side. */
#define MIRROR(to, tuple, v6)                                                                      \
	({                                                                                         \
		__be32 source[4] = {(tuple).dst.u3.all[0]}, destination[4] = {(tuple).src.u3.all[0]}; \
		if (v6) {                                                                          \
			source[1] = (tuple).dst.u3.all[1], destination[1] = (tuple).src.u3.all[1]; \
			source[2] = (tuple).dst.u3.all[2], destination[2] = (tuple).src.u3.all[2]; \
			source[3] = (tuple).dst.u3.all[3], destination[3] = (tuple).src.u3.all[3]; \
		}                                                                                  \
		load_address(&(to)->source, source, v6);                                           \
		load_address(&(to)->destination, destination, v6);                                 \
		(to)->port[0] = (tuple).dst.u.all;                                                 \
		(to)->port[1] = (tuple).src.u.all;                                                 \
		/* Keeps clang from merging the two directions into an offset that libbpf cannot fix. */ \
		asm volatile("# " #tuple ::: "memory");                                            \
	})

/* The packet's ends after translation, if its connection is established and of this epoch. */
static __always_inline bool translate(struct __sk_buff *skb, const struct config *config,
				      const struct packet *packet, bool v6, struct ends *to)
{
	struct bpf_ct_opts options = {.netns_id = BPF_F_CURRENT_NETNS, .l4proto = packet->protocol};
	enum stage stage = NOT_CARRIED;
	struct bpf_sock_tuple tuple;
	struct nf_conn *ct;
	__u64 now;

	store_address(v6 ? tuple.ipv6.saddr : &tuple.ipv4.saddr, &packet->ends.source, v6);
	store_address(v6 ? tuple.ipv6.daddr : &tuple.ipv4.daddr, &packet->ends.destination, v6);
	*(__be32 *)(v6 ? &tuple.ipv6.sport : &tuple.ipv4.sport) = packet->ends.ports;
	ct = bpf_skb_ct_lookup(skb, &tuple, v6 ? sizeof(tuple.ipv6) : sizeof(tuple.ipv4), &options, sizeof(options));
	if (!ct)
		return false;

	now = bpf_jiffies64();
	if ((ct->mark & config->stamp_mask) == config->stamp)
		stage = stage_of(ct, packet->protocol, now);
	if (stage != NOT_CARRIED) {
		const struct timeout *timeout = &config->timeouts[stage];

		if (options.dir)
			MIRROR(to, ct->tuplehash[0].tuple, v6);
		else
			MIRROR(to, ct->tuplehash[1].tuple, v6);
		/* Also undoes the short timeout that conntrack sets when it sees data but not its ACK. */
		if (ct->status & IPS_ASSURED && ct->timeout - (__u32)now < timeout->renew_below)
			bpf_ct_change_timeout(ct, timeout->milliseconds);
	}
	bpf_ct_release(ct);
	return stage != NOT_CARRIED;
}
