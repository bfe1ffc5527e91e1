routing: direct
mtu: 1400
noMasquerade: [10.0.0.0/8, "fd00::/8"]
services: {ranges: [10.96.0.0/12], nodePortAddresses: [primary]}
loadBalancer: {addresses: [192.0.2.10-192.0.2.20]}
dns:
  upstreams: ["10.0.0.2:5353"]
  stubDomains: {consul: [10.150.0.1]}
  hosts: {nas.example: [192.0.2.9]}
  rewrites: [{match: regex, from: '(.*)\.old\.', to: "{1}.example"}]
