kind: List
items:
  - kind: Service
    metadata: {name: door}
    spec:
      type: NodePort
      ports: [{name: t, port: 53}, {name: u, port: 53, protocol: UDP}, {name: asked, port: 80, nodePort: 30080}]
  - kind: Service
    metadata: {name: local}
    spec: {type: LoadBalancer, externalTrafficPolicy: Local, loadBalancerSourceRanges: [192.0.2.0/24], ports: [{port: 80}]}
    status: {loadBalancer: {ingress: [{ip: 203.0.113.1}, {ip: 203.0.113.2, ipMode: Proxy}]}}
  - kind: Service
    metadata: {name: bare}
    spec: {type: LoadBalancer, allocateLoadBalancerNodePorts: false, ports: [{port: 80}]}
#> apply
#= + Service default/bare [:80/TCP] ips=10.97.8.202
#= + Service default/door [t:53/TCP@31565,u:53/UDP@31565,asked:80/TCP@30080] ips=10.109.124.203
#= + Service default/local [:80/TCP@32608] ips=10.109.251.207 balancer=203.0.113.1 sources=192.0.2.0/24 external-policy=Local health=32609

# Ports that remain keep their NodePorts.
kind: Service
metadata: {name: door}
spec:
  type: NodePort
  ports: [{name: new, port: 1}, {name: asked, port: 80}, {name: t, port: 53}]
#> apply
#= - Service default/door [t:53/TCP@31565,u:53/UDP@31565,asked:80/TCP@30080] ips=10.109.124.203
#= + Service default/door [new:1/TCP@31566,asked:80/TCP@30080,t:53/TCP@31565] ips=10.109.124.203

kind: List
items:
  - {kind: Service, metadata: {name: thief}, spec: {type: NodePort, ports: [{port: 1, nodePort: 30080}]}}
  - {kind: Service, metadata: {name: low}, spec: {type: NodePort, ports: [{port: 1, nodePort: 8080}]}}
  - {kind: Service, metadata: {name: closed}, spec: {ports: [{port: 1, nodePort: 30001}]}}
#> apply
#= error step:3: Service default/thief: node port 30080 belongs to default/door; choose another or leave it out
#= error step:4: Service default/low: node port 8080 is not from 30000 to 32767
#= error step:5: Service default/closed: spec.ports[0].nodePort needs `type: NodePort` or `type: LoadBalancer`

{kind: Service, metadata: {name: local}, spec: {ports: [{port: 80}]}}
#> apply
#= - Service default/local [:80/TCP@32608] ips=10.109.251.207 balancer=203.0.113.1 sources=192.0.2.0/24 external-policy=Local health=32609
#= + Service default/local [:80/TCP] ips=10.109.251.207
