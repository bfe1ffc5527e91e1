# shellcheck shell=bash
# What every command of ./dev uses.

export PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin:/usr/local/sbin:/usr/sbin:/sbin
# Fixed here, because sudo changes HOME.
export TESTBED_TOOLS=${TESTBED_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/k8s-testbed}

say() { echo "dev: $*" >&2; }

die() {
    say "$@"
    exit 1
}

as_root() { scripts/as-root "$@"; }

# need_root WHAT: find out before a long build, not after it.
need_root() {
    [[ $(uname) == Linux ]] || die "$1 needs Linux; use a virtual machine."
    as_root true 2>/dev/null ||
        die "$1 makes network namespaces, which needs root. Run this as root, or as a user who may use sudo."
    as_root unshare --net --mount true 2>/dev/null ||
        die "$1 makes network namespaces, which even root may not do here. In a container, add --privileged."
}

need_build_tools() {
    command -v cargo >/dev/null || die "Rust is missing; install it from https://rustup.rs"
    local needed found
    needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml) found=$(rustc -vV | sed -n 's/^release: //p')
    printf '%s\n' "$needed" "$found" | sort --version-sort --check=quiet ||
        die "This needs Rust $needed or later, not ${found:-none}. Run 'rustup update stable', or see https://rustup.rs"
    scripts/install-packages gcc:cc libc6-dev clang:clang libelf-dev zlib1g-dev pkg-config:pkg-config make:make jq:jq
}

# What the tests and benchmarks look at the kernel with, and compare podwire to.
need_network_tools() {
    scripts/install-packages nftables iptables conntrack ethtool iproute2 iputils-ping tcpdump procps \
        bind9-dnsutils:dig curl:curl bird2 frr podman:podman containernetworking-plugins
}

target_dir() { cargo metadata --no-deps --format-version 1 | jq -r .target_directory; }
