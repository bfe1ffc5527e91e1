# shellcheck shell=bash
# ./dev test

# Each starts a cluster of its own.
CLUSTER_TESTS=(cluster http migration pools routed controller drop_in)

cmd_test() {
    if [[ ${1:-} == cluster ]]; then
        test_cluster "${@:2}"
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
    shellcheck --external-sources --check-sourced dev .ci/run scripts/{as-root,check-layers,image,install-packages} \
        testbed/{cluster,flannel} testbed/lib/host-init
    scripts/check-layers
    cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
}

# Cargo builds as the user, and only the test programs run as root.
# Told where the workspace is, snapshot tests need not run cargo as root to find out.
cargo_test() {
    INSTA_WORKSPACE_ROOT=$PWD cargo --config "target.'cfg(unix)'.runner = ['$PWD/scripts/as-root']" \
        test --locked --workspace "$@"
}

test_cluster() {
    need_root "A test cluster"
    need_build_tools
    need_network_tools
    testbed/cluster install
    if [[ ${PODWIRE_DEBUG:-} ]]; then
        export PODWIRE_BINARY PODWIRE_IMAGE
        cargo build --locked --workspace --bin podwire
        PODWIRE_BINARY=$(target_dir)/debug/podwire PODWIRE_IMAGE=$(target_dir)/debug/podwire-image.tar
        scripts/image "$PODWIRE_BINARY" "$PODWIRE_IMAGE"
    else
        cmd_dist
    fi
    cargo_test --features podwire-e2e/cluster --no-run "${CLUSTER_TESTS[@]/#/--test=}"
    # Two at a time, because a cluster mostly waits. The first takes as long as all others together.
    local first program failed=0
    cluster_program "${CLUSTER_TESTS[0]}" "$@" &
    first=$!
    for program in "${CLUSTER_TESTS[@]:1}"; do cluster_program "$program" "$@" || failed=1; done
    wait "$first" || failed=1
    return "$failed"
}

# cluster_program NAME [FILTER]: prints all at its end, so that two do not mix their lines.
cluster_program() {
    local output status=0
    say "starting the cluster tests '$1'"
    output=$(cargo_test --features podwire-e2e/cluster --test "$1" -- "${@:2}" 2>&1) || status=$?
    echo "$output"
    return "$status"
}
