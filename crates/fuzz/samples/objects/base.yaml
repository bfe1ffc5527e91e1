kind: Node
metadata: {name: node-0, uid: n0, labels: {topology.kubernetes.io/zone: a}, annotations: {podwire.io/mtu: "1500"}}
spec: {podCIDRs: [10.244.0.0/24, "fd00:10:244::/64"]}
status: {addresses: [{type: InternalIP, address: 192.168.77.10}], conditions: [{type: Ready, status: "True"}]}
---
kind: Pod
metadata: {name: web-0, namespace: shop, uid: p0, labels: {app: web}}
spec: {nodeName: node-0, containers: [{name: web, ports: [{name: http, containerPort: 8080}]}]}
status: {phase: Running, podIPs: [{ip: 10.244.0.2}], conditions: [{type: Ready, status: "True"}]}
---
kind: Service
metadata: {name: web, namespace: shop}
spec:
  type: LoadBalancer
  clusterIPs: [10.96.0.20]
  selector: {app: web}
  ports: [{name: http, port: 80, targetPort: http, nodePort: 30080}]
  loadBalancerSourceRanges: [192.0.2.0/24]
status: {loadBalancer: {ingress: [{ip: 192.0.2.1}]}}
---
kind: EndpointSlice
metadata: {name: web-1, namespace: shop, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints: [{addresses: [10.244.0.2], nodeName: node-0, hostname: web-0}]
--- {kind: IngressClass, metadata: {name: podwire}, spec: {controller: podwire.io/ingress}}
