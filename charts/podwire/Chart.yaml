apiVersion: v2
name: podwire
description: The whole network of a Kubernetes cluster in one binary, in place of a CNI plugin, kube-proxy and CoreDNS
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [bgp, cni, dns, ebpf, gateway-api, ingress, kube-proxy, load-balancer, nftables]
