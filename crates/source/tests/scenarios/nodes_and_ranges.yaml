kind: List
items:
  - {kind: Node, metadata: {name: node-1, labels: {disk: ssd}}, spec: {podCIDR: 10.9.0.0/25}}
  - {kind: Node, metadata: {name: added}, status: {conditions: [{type: Ready, status: Unknown}]}}
  - {kind: Pod, metadata: {name: given}, spec: {nodeName: added}, status: {podIP: 10.244.2.77}}
  - {kind: Deployment, metadata: {name: fussy}, spec: {replicas: 2, template: {spec: {nodeSelector: {disk: ssd}}}}}
#> apply
#= - Node node-1 192.168.77.11 pods=10.244.1.0/24 mtu=1500 ready
#= + Node added 192.168.77.12 pods=10.244.2.0/24 mtu=1500
#= + Node node-1 192.168.77.11 pods=10.9.0.0/25 mtu=1500 ready
#= + Pod default/fussy-0 10.9.0.2 on node-1
#= + Pod default/fussy-1 10.9.0.3 on node-1
#= + Pod default/given 10.244.2.77 on added
#> delete Node node-0
#= - Node node-0 192.168.77.10 pods=10.244.0.0/24 mtu=1500 ready

{kind: Node, metadata: {name: node-0, annotations: {podwire.io/mtu: 9000}}}
#> apply
#= + Node node-0 192.168.77.10 pods=10.244.0.0/24 mtu=9000 ready

# Cluster DNS follows the default range.
kind: List
items:
  - {kind: ServiceCIDR, metadata: {name: kubernetes}, spec: {cidrs: [10.43.0.0/16]}}
  - {kind: ServiceCIDR, metadata: {name: more}, spec: {cidrs: [172.20.0.0/24]}}
  - {kind: Service, metadata: {name: there}, spec: {clusterIP: 172.20.0.5, ports: [{port: 1}]}}
#> apply
#= - Service kube-system/kube-dns [dns:53/UDP,dns-tcp:53/TCP] ips=10.96.0.10
#= - ServiceCIDR 10.96.0.0/12
#= + Service default/there [:1/TCP] ips=172.20.0.5
#= + Service kube-system/kube-dns [dns:53/UDP,dns-tcp:53/TCP] ips=10.43.0.10
#= + ServiceCIDR 10.43.0.0/16
#= + ServiceCIDR 172.20.0.0/24
