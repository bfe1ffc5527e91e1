{kind: IPAddressPool, metadata: {name: public}, spec: {addresses: [192.0.2.0/28, 192.0.2.20-192.0.2.29]}}
--- {kind: L2Advertisement, metadata: {name: all}, spec: {interfaces: [eth0]}}
--- {kind: BGPAdvertisement, metadata: {name: all}, spec: {aggregationLength: 28, communities: ["65000:1"]}}
---
kind: BGPPeer
metadata: {name: router}
spec: {myASN: 4200000000, peerASN: 64512, peerAddress: 192.168.77.1, holdTime: 1m30s, keepaliveTime: 1.5s}
--- {kind: PodPool, metadata: {name: more}, spec: {ranges: [10.40.0.0/22], blockSize: {ipv4: 28}}}
--- {kind: ServiceCIDR, metadata: {name: more}, spec: {cidrs: [10.112.0.0/24]}}
