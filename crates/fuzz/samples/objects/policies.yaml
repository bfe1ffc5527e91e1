kind: NetworkPolicy
metadata: {name: web, namespace: shop}
spec:
  podSelector: {matchExpressions: [{key: app, operator: In, values: [web]}]}
  ingress:
    - from: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}, {namespaceSelector: {}}]
      ports: [{port: http}, {port: 9000, endPort: 9009, protocol: UDP}]
---
kind: ClusterNetworkPolicy
metadata: {name: out}
spec:
  tier: Admin
  priority: 10
  subject: {namespaces: {}}
  egress:
    - action: Accept
      to: [{domainNames: ["*.s3.example.org"]}, {networks: ["fd00::/8"]}]
      protocols: [{tcp: {destinationPort: {range: {start: 443, end: 444}}}}]
---
kind: HTTPPolicy
metadata: {name: web, namespace: shop}
spec:
  podSelector: {matchLabels: {app: web}}
  ports: [8080]
  rules: [{methods: [GET], paths: [{prefix: /items}, {exact: /healthz}]}]
