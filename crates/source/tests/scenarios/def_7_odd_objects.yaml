# What the API server would store goes on to the agent's own checks, and stops nothing else.
kind: List
items:
  - kind: Service
    metadata: {name: 1st}
    spec:
      type: LoadBalancer
      clusterIP: 010.096.000.020
      externalIPs: [192.0.2.010, 127.0.0.1]
      loadBalancerSourceRanges: [192.0.2.7/24]
      ports: [{port: 80, nodePort: 30001}]
  - kind: EndpointSlice
    metadata: {name: odd, labels: {kubernetes.io/service-name: 1st}}
    addressType: IPv4
    ports: [{port: 80}]
    endpoints: [{addresses: [nonsense]}, {addresses: [192.0.2.009]}]
#> apply
#= + Endpoint default/1st [:80/TCP] 192.0.2.9 ready serving
#= + Problem EndpointSlice default/odd InvalidAddress
#= + Problem Service default/1st InvalidAddress
#= + Service default/1st [:80/TCP@30001] ips=10.96.0.20 external=192.0.2.10 sources=192.0.2.0/24
