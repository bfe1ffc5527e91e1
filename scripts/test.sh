# shellcheck shell=bash
# ./dev test

# Each program starts a cluster of its own. A cluster mostly waits, so these queues, of about equal length, run side by side.
CLUSTER_QUEUES=("cluster" "http migration pools routed" "drop_in controller chaos")
# Each boots a guest of its own. The first two run nowhere else.
KERNEL_TESTS=(guest missing_modules rules fabric datapath services policy flows capabilities cni http_policy layer2)

cmd_test() {
    if [[ ${1:-} =~ ^(cluster|chaos|kernel|fuzz)$ ]]; then
        "test_$1" "${@:2}"
        return
    fi
    need_root "Testing"
    need_build_tools
    need_network_tools
    testbed/cluster install
    (($#)) || lint
    # Most tests wait for packets, so two cores carry four.
    (($(nproc) >= 4)) || export RUST_TEST_THREADS=${RUST_TEST_THREADS:-4}
    cargo_test --no-fail-fast -- "$@"
}

lint() {
    scripts/install-packages shellcheck:shellcheck
    if ! cargo fmt --version >/dev/null 2>&1 || ! cargo clippy --version >/dev/null 2>&1; then
        rustup component add rustfmt clippy
    fi
    cargo fmt --all --check
    shellcheck --external-sources --check-sourced dev .ci/run scripts/{as-root,chart,check-faults,check-layers,image,install-packages} \
        scripts/guest* scripts/instrument testbed/{cluster,flannel} testbed/lib/host-init
    scripts/check-layers
    scripts/check-faults
    cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
    cargo clippy --locked --workspace --all-features --test guest --test missing_modules -- -D warnings
}

# Cargo builds as the user, and only the test programs run as root.
# Told where the workspace is, snapshot tests need not run cargo as root to find out.
cargo_test() {
    INSTA_WORKSPACE_ROOT=$PWD cargo --config "target.'cfg(unix)'.runner = ['$PWD/scripts/as-root']" \
        test --locked --workspace "$@"
}

prepare_cluster_tests() {
    need_root "A test cluster"
    need_build_tools
    need_network_tools
    testbed/cluster install
    if [[ ${PODWIRE_DEBUG:-} ]]; then
        export PODWIRE_BINARY PODWIRE_IMAGE
        # With a test among its targets, the build shares its dependencies with `./dev test`.
        cargo build --locked --workspace --bin podwire --test invocation
        PODWIRE_BINARY=$(target_dir)/debug/podwire PODWIRE_IMAGE=$(target_dir)/debug/podwire-image.tar
        scripts/image "$PODWIRE_BINARY" "$PODWIRE_IMAGE"
    else
        cmd_dist
    fi
}

# The release that the upgrade test starts from: this one, with another skeleton and BPF program.
build_variant() {
    local binary
    binary=$(target_dir)/debug/examples/variant
    cargo build --locked --workspace --features podwire/variant --example variant
    strip -o "$binary-stripped" "$binary"
    export PODWIRE_FROM_IMAGE=$binary-image.tar
    scripts/image "$binary-stripped" "$PODWIRE_FROM_IMAGE"
}

test_chaos() {
    while (($#)); do
        [[ $1 =~ ^--(seed|minutes)$ && ${2:-} =~ ^[0-9]+$ ]] || die "usage: ./dev test chaos [--seed N] [--minutes M]"
        if [[ $1 == --seed ]]; then export PODWIRE_SEED=$2; else export PODWIRE_MINUTES=$2; fi
        shift 2
    done
    prepare_cluster_tests
    cargo_test --features podwire-e2e/cluster --test chaos -- --exact chaos
}

test_cluster() {
    prepare_cluster_tests
    local programs queue job jobs=() failed=0
    read -ra programs <<<"${CLUSTER_QUEUES[*]}"
    cargo_test --features podwire-e2e/cluster --no-run "${programs[@]/#/--test=}"
    for queue in "${CLUSTER_QUEUES[@]}"; do
        cluster_queue "$queue" "$@" &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do wait "$job" || failed=1; done
    return "$failed"
}

# cluster_queue NAMES [FILTER]: prints each program's lines at its end, so that queues do not mix theirs.
cluster_queue() {
    local program output failed=0
    for program in $1; do
        [[ $program != chaos || ${PODWIRE_FROM_IMAGE:-} ]] || build_variant
        say "starting the cluster tests '$program'"
        output=$(cargo_test --features podwire-e2e/cluster --test "$program" -- "${@:2}" 2>&1) || failed=1
        echo "$output"
    done
    return "$failed"
}

# test_kernel [FILTER]: FILTER may also be the name of one program.
test_kernel() {
    need_build_tools
    need_network_tools
    local programs=("${KERNEL_TESTS[@]}") built debug agent name program manifest ran=0 failed=0
    if [[ " ${programs[*]} " == *" ${1:-} "* ]]; then programs=("$1") && shift; fi
    built=$(cargo test --locked --workspace --no-run "${programs[@]/#/--test=}" --message-format json-render-diagnostics |
        jq -r 'select(.profile.test and .executable) | [.target.name, .executable, .manifest_path] | @tsv')
    debug=$(target_dir)/debug/podwire agent=${PODWIRE_BINARY:-${PODWIRE_DEBUG:+$debug}}
    [[ $agent ]] || cmd_dist
    agent=$(realpath "${agent:-dist/podwire}")
    while IFS=$'\t' read -r name program manifest; do
        [[ $("$program" --list --format terse "$@") ]] || continue
        say "booting for the tests '$name'"
        ran=1
        # In the guest, the optimised program takes the place of the one that the tests were built with.
        # shellcheck disable=SC2016
        INSTA_WORKSPACE_ROOT=$PWD RUST_TEST_THREADS=${RUST_TEST_THREADS:-3} scripts/guest \
            sh -ec 'cd "$1"; [ ! -e "$3" ] || mount --bind "$2" "$3"; shift 3; exec "$@"' \
            sh "${manifest%/*}" "$agent" "$debug" "$program" "$@" </dev/null || failed=1
    done <<<"$built"
    ((ran)) || die "No test has '$*' in its name."
    return "$failed"
}
