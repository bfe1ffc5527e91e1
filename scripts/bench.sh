# shellcheck shell=bash
# ./dev bench

BENCHMARKS=(datapath cni services policy dns flows doctor failover http)

cmd_bench() {
    local names=("${BENCHMARKS[@]}") name failed=0
    if (($#)); then
        [[ " ${BENCHMARKS[*]} " == *" $1 "* ]] || die "there is no benchmark '$1'; there are: ${BENCHMARKS[*]}"
        names=("$1")
        shift
    fi
    need_root "A benchmark"
    need_network_tools
    [[ " ${names[*]} " != *" dns "* ]] || scripts/install-packages dnsperf:dnsperf
    [[ " ${names[*]} " != *" http "* ]] || scripts/install-packages nginx-light:nginx wrk:wrk
    testbed/cluster install
    cmd_dist
    build_release --features=podwire-bench/programs "${names[@]/#/--example=bench-}"
    for name in "${names[@]}"; do
        as_root "$(release_dir)/examples/bench-$name" --podwire "$PWD/dist/podwire" --tools "$TESTBED_TOOLS" "$@" || failed=1
    done
    return "$failed"
}
