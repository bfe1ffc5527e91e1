# Every value is described in docs/configuration.md.

# Required: the API server's own HOST:PORT. The ClusterIP of default/kubernetes works only once podwire runs.
apiServer: ""

image:
  repository: podwire
  tag: dev
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Where the container runtime looks for CNI plugins and their configuration.
cni:
  binDir: /opt/cni/bin
  confDir: /etc/cni/net.d
  # Where it keeps the pods' network namespaces.
  netnsDir: /var/run/netns

# `podwire why` may probe from inside pods, which takes SYS_ADMIN. Without a value, as fastPath, which takes it too.
podProbes: null

# Admission policies hold each of podwire's accounts to its own objects and fields, from Kubernetes 1.30.
confineWrites: true

# Create the Service kube-system/kube-dns, unless the cluster has one already.
createDnsService: true

resources:
  requests:
    cpu: 100m
    memory: 64Mi
nodeSelector:
  kubernetes.io/os: linux
podAnnotations: {}

# Runs only with load balancers, BGP or pod pools.
controller:
  # One works, and the others stand by. Each needs a node of its own.
  replicas: 1
  healthPort: 10457
  resources:
    requests:
      cpu: 10m
      memory: 32Mi
  nodeSelector:
    kubernetes.io/os: linux
  # Besides those for a control plane, and for a node that has no network yet.
  tolerations: []

ingress:
  # Serve Ingresses and Gateways, from pods behind the Service podwire-ingress.
  enabled: false
  # Of the IngressClass and the GatewayClass.
  className: podwire
  # New Ingresses that name no class get this one.
  defaultClass: false
  # Other controllers' class names, such as [nginx], whose Ingresses are served too.
  takeOver: []
  # false leaves Ingresses' status alone, for as long as another controller writes it.
  updateStatus: true
  # The addresses or host names for that status. Without any, the Service's.
  publishAddresses: []
  # NAMESPACE/NAME of the Secret for hosts that have none. Without one, a self-signed certificate.
  defaultCertificate: null
  # The only namespaces whose Secrets it may read, besides that one's. Without any, all.
  secretNamespaces: []
  hsts: true
  accessLog: true
  service:
    type: LoadBalancer
    # Local keeps clients' addresses.
    externalTrafficPolicy: Local
    ipFamilyPolicy: PreferDualStack
    # Without one, loadBalancer.class.
    loadBalancerClass: null
    loadBalancerSourceRanges: []
    externalIPs: []
    httpNodePort: null
    httpsNodePort: null
    annotations: {}
  replicas: 2
  # A pod that is told to end serves on for this long, until balancers have noticed.
  shutdownDelaySeconds: 10
  # Then its open requests and WebSockets have this long to end.
  drainSeconds: 240
  resources:
    requests:
      cpu: 100m
      memory: 64Mi
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  podAnnotations: {}

httpPolicy:
  # Enforce HTTPPolicies, with a second container beside each agent.
  enabled: false
  resources:
    requests:
      cpu: 10m
      memory: 16Mi

# The rest is the agent's configuration file, but for bgp.secrets.

# vxlan; direct: plain routes to nodes on the same link, and the tunnel to the others; or bgp: no tunnel.
routing: vxlan
# Established connections take the eBPF fast path.
fastPath: true
# Of the network between nodes. Without one, that of the device with the node's InternalIP.
mtu: null
# Ranges that see pods' own addresses, besides the nodes' pod ranges.
noMasquerade: []

services:
  # false leaves Services to kube-proxy.
  enabled: true
  # Without any, those of the cluster's ServiceCIDR objects.
  ranges: []
  # Ranges, or the word primary. Without any, all local addresses but loopback.
  nodePortAddresses: []
  localhostNodePorts: false
  externalIPs: true
  masqueradeAll: false

dns:
  # false leaves DNS to CoreDNS.
  enabled: true
  # The kubelets' clusterDNS. Without one, that of kube-dns, or else the tenth of the Service range.
  address: null
  domain: cluster.local
  # insecure, verified or disabled
  podRecords: insecure

  # From here on, changes take effect without a restart.
  ttl: 30
  # Without any, the servers in the node's resolver file.
  upstreams: []
  # random or sequential
  upstreamOrder: random
  forceTcp: false
  maxConcurrent: 1000
  # corp.example: [10.0.0.2, "10.0.0.3:5353"]
  stubDomains: {}
  # db.example: [10.0.0.7]
  hosts: {}
  # - {match: suffix, from: .old.example, to: .default.svc.cluster.local}
  rewrites: []
  cache:
    size: 10000
    ttl: 30
  # Answer a pod's search path in one round trip.
  autopath: false

policy:
  # false ignores NetworkPolicies and ClusterNetworkPolicies: every pod is open.
  enabled: true
  # Report what policy denies, and let it through.
  audit: false
  # Seconds for which a domainNames rule admits an address at least, whatever the answer's TTL.
  minDomainTtl: 60

loadBalancer:
  # Give Services of type LoadBalancer an address from an IPAddressPool, and announce it.
  enabled: false
  # A pool that is announced by ARP and NDP, such as [192.168.77.200-192.168.77.220]. It implies enabled.
  addresses: []
  # The loadBalancerClass to serve. Without one, the Services that have none.
  class: null
  # Where MetalLB's resources are read. "" reads none.
  metallbNamespace: metallb-system
  # Also announce from nodes with the label node.kubernetes.io/exclude-from-external-load-balancers.
  ignoreExcludeLabel: false

# What BGPPeers are told besides load-balancer addresses.
bgp:
  # routing: bgp implies it.
  podRanges: false
  serviceRanges: false
  # The Secrets with peers' passwords that the agents may read, as NAME or NAMESPACE/NAME.
  secrets: [podwire-bgp]

podPools:
  # Give nodes blocks of pod addresses from PodPools.
  enabled: false
  # A pool for all namespaces. It implies enabled.
  ranges: []
  # The prefix lengths of that pool's blocks.
  blockSize:
    ipv4: 26
    ipv6: 122
  # How long a node keeps an empty block that it does not need.
  idleSeconds: 60

# Zero leaves the kernel's value alone.
conntrack:
  maxPerCore: 32768
  min: 131072
  tcpEstablishedSeconds: 86400
  tcpCloseWaitSeconds: 3600

# Without one, 10256, or 10456 beside kube-proxy.
healthPort: null
# Without one, 127.0.0.1:10249, or 127.0.0.1:10449 beside kube-proxy.
metricsAddress: null
