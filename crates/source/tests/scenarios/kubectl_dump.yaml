# Another cluster's nodes, pod addresses and slices give way to this one's.
apiVersion: v1
kind: List
metadata: {resourceVersion: ""}
items:
  - {apiVersion: v1, kind: Node, metadata: {name: worker, uid: a}, spec: {podCIDR: 10.244.0.0/24}}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: web-5d9-x7k
      uid: b
      labels: {app: web}
      ownerReferences: [{kind: ReplicaSet, name: web-5d9, controller: true}]
    spec: {nodeName: worker}
  - apiVersion: v1
    kind: Pod
    metadata: {name: lone, uid: c, ownerReferences: [{kind: ReplicaSet, name: not-dumped, controller: true}]}
    spec: {nodeName: worker}
    status: {phase: Running, podIP: 10.42.0.9}
  - apiVersion: apps/v1
    kind: ReplicaSet
    metadata: {name: web-5d9, uid: d, ownerReferences: [{kind: Deployment, name: web, controller: true}]}
    spec: {template: {metadata: {labels: {app: web}}}}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web, uid: e, creationTimestamp: "2025-01-01T00:00:00Z"}
    spec: {template: {metadata: {creationTimestamp: null, labels: {app: web}}}}
  - apiVersion: v1
    kind: Service
    metadata: {name: web, uid: f}
    spec: {clusterIP: 10.43.7.7, clusterIPs: [10.43.7.7], ipFamilies: [IPv4], selector: {app: web}, ports: [{port: 80}]}
    status: {loadBalancer: {}}
  - {apiVersion: v1, kind: Endpoints, metadata: {name: web, uid: g}, subsets: [{addresses: [{ip: 10.42.0.8}]}]}
  - apiVersion: discovery.k8s.io/v1
    kind: EndpointSlice
    metadata:
      name: web-abcde
      uid: h
      labels: {kubernetes.io/service-name: web, endpointslice.kubernetes.io/managed-by: endpointslice-controller.k8s.io}
    addressType: IPv4
    endpoints: [{addresses: [10.42.0.8]}]
#> apply
#= skipped 1 EndpointSlice
#= skipped 1 Node
#= + Endpoint default/web [:80/TCP] 10.244.1.2 ready serving node=node-1
#= + Pod default/lone 10.244.0.2 on node-0
#= + Pod default/web-0 10.244.1.2 on node-1
#= + Service default/web [:80/TCP] ips=10.99.114.191
