kind: List
items:
  - {kind: Service, metadata: {name: old}, spec: {ports: [{port: 80}]}}
  - kind: Endpoints
    metadata: {name: old}
    subsets:
      - addresses: [{ip: 192.0.2.1, hostname: one}, {ip: "2001:db8::1"}]
        notReadyAddresses: [{ip: 192.0.2.2}]
        ports: [{port: 8080}]
  - {kind: Service, metadata: {name: skip}, spec: {ports: [{port: 80}]}}
  - kind: Endpoints
    metadata: {name: skip, labels: {endpointslice.kubernetes.io/skip-mirror: "true"}}
    subsets: [{addresses: [{ip: 192.0.2.3}], ports: [{port: 80}]}]
  - kind: EndpointSlice
    metadata: {name: mine, labels: {kubernetes.io/service-name: skip}}
    addressType: IPv4
    ports: [{port: "81"}]
    endpoints:
      - {addresses: [192.0.2.4], nodeName: node-1, hints: {forZones: [{name: a}]}}
      - {addresses: [192.0.2.5], conditions: {ready: false, serving: true, terminating: true}}
#> apply
#= + Endpoint default/old [:8080/TCP] 192.0.2.1 ready serving hostname=one
#= + Endpoint default/old [:8080/TCP] 192.0.2.2
#= + Endpoint default/old [:8080/TCP] 2001:db8::1 ready serving
#= + Endpoint default/skip [:81/TCP] 192.0.2.4 ready serving node=node-1 for-zones=a
#= + Endpoint default/skip [:81/TCP] 192.0.2.5 serving terminating
#= + Service default/old [:80/TCP] ips=10.110.133.7
#= + Service default/skip [:80/TCP] ips=10.106.148.182
#> delete Endpoints old
#= - Endpoint default/old [:8080/TCP] 192.0.2.1 ready serving hostname=one
#= - Endpoint default/old [:8080/TCP] 192.0.2.2
#= - Endpoint default/old [:8080/TCP] 2001:db8::1 ready serving
