kind: List
items:
  - {kind: Node, metadata: {name: node-0, labels: {topology.kubernetes.io/zone: a}}, status: {allocatable: {cpu: 2}}}
  - {kind: Node, metadata: {name: node-1, labels: {topology.kubernetes.io/zone: b}}, status: {allocatable: {cpu: 2000m}}}
  - {kind: Pod, metadata: {name: p, labels: &app {app: a}}, spec: {nodeName: node-0}}
  - {kind: Pod, metadata: {name: q, labels: *app}, spec: {nodeName: node-0}}
  - {kind: Pod, metadata: {name: r, labels: *app}, spec: {nodeName: node-1}, status: {conditions: [{type: Ready, status: "False"}]}}
  - {kind: Service, metadata: {name: zone}, spec: {selector: *app, ports: [{port: 1}], trafficDistribution: PreferClose}}
  - {kind: Service, metadata: {name: node}, spec: {selector: *app, ports: [{port: 1}], trafficDistribution: PreferSameNode}}
  - kind: Service
    metadata: {name: auto, annotations: {service.kubernetes.io/topology-mode: Auto}}
    spec: {selector: *app, ports: [{port: 1}]}
#> apply
#= - Node node-0 192.168.77.10 pods=10.244.0.0/24 mtu=1500 ready
#= - Node node-1 192.168.77.11 pods=10.244.1.0/24 mtu=1500 ready
#= + Endpoint default/auto [:1/TCP] 10.244.0.2 ready serving node=node-0 for-zones=a
#= + Endpoint default/auto [:1/TCP] 10.244.0.3 ready serving node=node-0 for-zones=b
#= + Endpoint default/auto [:1/TCP] 10.244.1.2 node=node-1
#= + Endpoint default/node [:1/TCP] 10.244.0.2 ready serving node=node-0 for-zones=a for-nodes=node-0
#= + Endpoint default/node [:1/TCP] 10.244.0.3 ready serving node=node-0 for-zones=a for-nodes=node-0
#= + Endpoint default/node [:1/TCP] 10.244.1.2 node=node-1
#= + Endpoint default/zone [:1/TCP] 10.244.0.2 ready serving node=node-0 for-zones=a
#= + Endpoint default/zone [:1/TCP] 10.244.0.3 ready serving node=node-0 for-zones=a
#= + Endpoint default/zone [:1/TCP] 10.244.1.2 node=node-1
#= + Node node-0 192.168.77.10 pods=10.244.0.0/24 zone=a mtu=1500 ready
#= + Node node-1 192.168.77.11 pods=10.244.1.0/24 zone=b mtu=1500 ready
#= + Pod default/p 10.244.0.2 on node-0
#= + Pod default/q 10.244.0.3 on node-0
#= + Pod default/r 10.244.1.2 on node-1
#= + Service default/auto [:1/TCP] ips=10.105.251.57
#= + Service default/node [:1/TCP] ips=10.101.156.138
#= + Service default/zone [:1/TCP] ips=10.102.78.78

# Three endpoints over two equal zones would overload one, so Auto gives no hints.
{kind: Pod, metadata: {name: r, labels: {app: a}}, spec: {nodeName: node-1}}
#> apply
#= - Endpoint default/auto [:1/TCP] 10.244.0.2 ready serving node=node-0 for-zones=a
#= - Endpoint default/auto [:1/TCP] 10.244.0.3 ready serving node=node-0 for-zones=b
#= - Endpoint default/auto [:1/TCP] 10.244.1.2 node=node-1
#= - Endpoint default/node [:1/TCP] 10.244.1.2 node=node-1
#= - Endpoint default/zone [:1/TCP] 10.244.1.2 node=node-1
#= + Endpoint default/auto [:1/TCP] 10.244.0.2 ready serving node=node-0
#= + Endpoint default/auto [:1/TCP] 10.244.0.3 ready serving node=node-0
#= + Endpoint default/auto [:1/TCP] 10.244.1.2 ready serving node=node-1
#= + Endpoint default/node [:1/TCP] 10.244.1.2 ready serving node=node-1 for-zones=b for-nodes=node-1
#= + Endpoint default/zone [:1/TCP] 10.244.1.2 ready serving node=node-1 for-zones=b
