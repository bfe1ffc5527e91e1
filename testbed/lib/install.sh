# shellcheck shell=bash
# Getting the programs, and checking that the machine can run them.

DEBIAN_PACKAGES=(containerd:containerd runc:runc etcd-server:etcd iproute2 nftables iptables conntrack
    busybox-static openssl jq curl procps util-linux)
CONDA_PACKAGES=(kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34
    kubernetes-helm coredns cni-plugins cni)
CONDA_FILES=(bin/{kube-apiserver,kube-controller-manager,kube-scheduler,kubelet,kube-proxy}
    bin/{kubectl,helm,coredns,cnitool} lib/cni/bridge)

have_conda_files() {
    local file
    for file in "${CONDA_FILES[@]}"; do [[ -x $TOOLS/$file ]] || return 1; done
}

cmd_install() {
    local verb=create
    "$HERE/../scripts/install-packages" "${DEBIAN_PACKAGES[@]}"
    ! have_conda_files || return 0
    command -v micromamba >/dev/null || die "Kubernetes comes from conda-forge, and micromamba is not on PATH.
Install it (https://mamba.readthedocs.io, \"Micromamba Installation\") and run this again, or set
TESTBED_TOOLS to a directory that has: ${CONDA_FILES[*]}"
    [[ ! -d $TOOLS/conda-meta ]] || verb=install
    micromamba "$verb" -qy -p "$TOOLS" -c conda-forge "${CONDA_PACKAGES[@]}"
    say "installed: $(kubelet --version) in $TOOLS"
}

check_machine() {
    local program path host
    have_conda_files || die "Kubernetes is not in $TOOLS; run: cluster install"
    for program in containerd ctr runc etcd ip iptables busybox openssl jq curl; do
        command -v "$program" >/dev/null || die "$program is missing; run: cluster install"
    done
    if only_cgroup_v2 && $KUBELETS; then say "note: nodes on cgroup v2 are untested; see docs/testing.md"; fi
    for path in "$STATE" "$TOOLS" "$HERE"; do
        case $path in /run/* | /var/lib/* | /var/log/*) die "$path would be hidden inside the nodes" ;; esac
    done
    [[ ! -e $STATE ]] || die "$STATE exists; run: cluster down"
    for host in lan control $(bystanders) $(nodes); do
        [[ ! -e /run/netns/$PREFIX-$host ]] ||
            die "namespace $PREFIX-$host belongs to another cluster; take that down, or set TESTBED_ID"
    done
}
