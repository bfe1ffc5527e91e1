# shellcheck shell=bash
# Certificates, the control plane, and containerd and kubelet on the nodes.

PKI=$STATE/pki

new_key() { openssl ecparam -name prime256v1 -genkey -noout -out "$PKI/$1.key"; }

# new_identity NAME SUBJECT [ALT-NAMES]: a key, a certificate and a kubeconfig in $PKI.
new_identity() {
    local name=$1
    new_key "$name"
    openssl req -x509 -days 365 -key "$PKI/$name.key" -subj "$2" -out "$PKI/$name.crt" \
        -CA "$PKI/ca.crt" -CAkey "$PKI/ca.key" -addext basicConstraints=critical,CA:FALSE \
        -addext extendedKeyUsage=serverAuth,clientAuth -addext "subjectAltName=${3:-DNS:$name}"
    cat >"$PKI/$name.conf" <<END
apiVersion: v1
kind: Config
clusters:
- name: testbed
  cluster:
    server: https://$API_HOST:$API_PORT
    certificate-authority-data: $(base64 -w0 "$PKI/ca.crt")
users:
- name: $name
  user:
    client-certificate-data: $(base64 -w0 "$PKI/$name.crt")
    client-key-data: $(base64 -w0 "$PKI/$name.key")
contexts:
- name: testbed
  context: {cluster: testbed, user: $name}
current-context: testbed
END
}

start_control_plane() {
    local names=IP:$API_HOST,IP:$API_SERVICE_IP,IP:127.0.0.1,DNS:control,DNS:kubernetes
    names+=,DNS:kubernetes.default,DNS:kubernetes.default.svc,DNS:kubernetes.default.svc.cluster.local
    mkdir "$PKI"
    new_key ca
    openssl req -x509 -days 365 -key "$PKI/ca.key" -subj /CN=testbed-ca -out "$PKI/ca.crt" \
        -addext keyUsage=critical,keyCertSign,digitalSignature
    new_key service-accounts
    new_identity apiserver /O=system:masters/CN=kube-apiserver "$names"
    new_identity admin /O=system:masters/CN=admin
    new_identity controller-manager /CN=system:kube-controller-manager
    new_identity scheduler /CN=system:kube-scheduler

    # etcd's data is in memory (/run): nothing here has to outlive the machine.
    start_daemon control etcd etcd --data-dir=/run/etcd --logger=zap --quota-backend-bytes=8000000000 \
        --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379
    start_daemon control kube-apiserver kube-apiserver \
        --etcd-servers=http://127.0.0.1:2379 \
        --advertise-address="$API_HOST" --secure-port="$API_PORT" \
        --service-cluster-ip-range="$(families "$SERVICE_CIDR4" "$SERVICE_CIDR6")" \
        --tls-cert-file="$PKI/apiserver.crt" --tls-private-key-file="$PKI/apiserver.key" \
        --client-ca-file="$PKI/ca.crt" --authorization-mode=Node,RBAC \
        --enable-admission-plugins=NodeRestriction --allow-privileged \
        --kubelet-client-certificate="$PKI/apiserver.crt" --kubelet-client-key="$PKI/apiserver.key" \
        --kubelet-certificate-authority="$PKI/ca.crt" --kubelet-preferred-address-types=InternalIP \
        --service-account-issuer=https://kubernetes.default.svc.cluster.local \
        --service-account-key-file="$PKI/service-accounts.key" \
        --service-account-signing-key-file="$PKI/service-accounts.key"
}

pod_cidr_flags() {
    $POD_CIDRS || return 0
    printf '%s\n' --allocate-node-cidrs --cluster-cidr="$(families "$POD_CIDR4" "$POD_CIDR6")" \
        --node-cidr-mask-size-ipv4="$NODE_MASK4"
    if $DUAL_STACK; then echo --node-cidr-mask-size-ipv6=64; fi
}

finish_control_plane() {
    local allocation grace=50s
    # What is restarted on a busy machine may be slow to return. Past the grace, its pods would leave their Services.
    if $QUICK_RESTARTS; then grace=10m; fi
    mapfile -t allocation < <(pod_cidr_flags)
    wait_for 120 "the API server" on control curl -fsS -m 2 --cacert "$PKI/ca.crt" "https://$API_HOST:$API_PORT/readyz"
    start_daemon control kube-controller-manager kube-controller-manager \
        --kubeconfig="$PKI/controller-manager.conf" --leader-elect=false --secure-port=0 \
        --use-service-account-credentials --root-ca-file="$PKI/ca.crt" \
        --service-account-private-key-file="$PKI/service-accounts.key" \
        "${allocation[@]}" --node-monitor-grace-period="$grace" \
        --service-cluster-ip-range="$(families "$SERVICE_CIDR4" "$SERVICE_CIDR6")" \
        --kube-api-qps=200 --kube-api-burst=400
    start_daemon control kube-scheduler kube-scheduler \
        --kubeconfig="$PKI/scheduler.conf" --leader-elect=false --secure-port=0
}

start_containerd() {
    put "$1" /etc/containerd/config.toml <<END
version = 2
disabled_plugins = ["io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.devmapper", "io.containerd.snapshotter.v1.zfs"]

[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$PAUSE_IMAGE"
  restrict_oom_score_adj = true  # lowering it needs CAP_SYS_RESOURCE
  disable_apparmor = true

[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "/opt/cni/bin"  # Debian's default is /usr/lib/cni
  conf_dir = "/etc/cni/net.d"
END
    start_daemon "$1" containerd containerd
}

wait_for_containerd() { wait_for 30 "containerd on $1" on "$1" test -S /run/containerd/containerd.sock; }

# Without these, a container that keeps ending waits ever longer, up to five minutes.
restart_settings() {
    $QUICK_RESTARTS || return 0
    echo 'featureGates: {KubeletCrashLoopBackOffMax: true}'
    echo 'crashLoopBackOff: {maxContainerRestartPeriod: 1s}'
}

start_kubelet() {
    local node=$1
    new_identity "$node" "/O=system:nodes/CN=system:node:$node" \
        "DNS:$node,IP:$(address4 "$node"),IP:$(address6 "$node")"
    put "$node" /etc/kubernetes/kubelet.conf <"$PKI/$node.conf"
    put "$node" /etc/kubernetes/pki/ca.crt <"$PKI/ca.crt"
    on "$node" mkdir -p /etc/kubernetes/manifests
    put "$node" /var/lib/kubelet/config.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}}
tlsCertFile: $PKI/$node.crt
tlsPrivateKeyFile: $PKI/$node.key
clusterDNS: [$DNS_IP]
clusterDomain: cluster.local
maxPods: $MAX_PODS
staticPodPath: /etc/kubernetes/manifests
# The machine is not kubelet's to manage: no sysctls, no eviction, no image collection.
protectKernelDefaults: true
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
failSwapOn: false
failCgroupV1: false
cgroupDriver: cgroupfs
enforceNodeAllocatable: [none]
evictionHard: {memory.available: "0%", nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%"}
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
$(restart_settings)
END
    start_daemon "$node" kubelet kubelet --config=/var/lib/kubelet/config.yaml \
        --kubeconfig=/etc/kubernetes/kubelet.conf \
        --node-ip="$(families "$(address4 "$node")" "$(address6 "$node")")"
}

# With --control-plane-only, a node is a host and a Node object that no kubelet looks after.
register_bare_node() {
    jq -n --arg name "$1" --arg ips "$(families "$(address4 "$1")" "$(address6 "$1")")" '{
        apiVersion: "v1", kind: "Node",
        metadata: {name: $name, labels: {"kubernetes.io/hostname": $name, "kubernetes.io/os": "linux"}},
        status: {addresses: [$ips | split(",")[] | {type: "InternalIP", address: .}]}
    }' | kube create -f - >/dev/null
}
