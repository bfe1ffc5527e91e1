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

# Create the Service kube-system/kube-dns, unless the cluster has one already.
createDnsService: true

resources:
  requests:
    cpu: 100m
    memory: 64Mi
nodeSelector:
  kubernetes.io/os: linux
podAnnotations: {}

# The rest is the agent's configuration file.

# vxlan, or direct: plain routes to nodes on the same link, and the tunnel to the others.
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
