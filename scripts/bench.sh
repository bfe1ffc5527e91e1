# shellcheck shell=bash
# ./dev bench

BENCHMARKS=(datapath cni services policy dns flows doctor failover http)

cmd_bench() {
    local names=("${BENCHMARKS[@]}") name results=() failed=0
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
    build_release --features=podwire-bench/programs "${names[@]/#/--bin=bench-}"
    mkdir -p dist/bench
    for name in "${names[@]}"; do
        say "benchmark '$name'"
        results+=("$PWD/dist/bench/$name.json")
        rm -f "${results[-1]}"
        as_root "$(release_dir)/bench-$name" --podwire "$PWD/dist/podwire" --tools "$TESTBED_TOOLS" \
            --results "${results[-1]}" "$@" || failed=1
    done
    ((${#names[@]} == 1)) || summarise "${results[@]}"
    return "$failed"
}

# summarise RESULTS...: fails if a benchmark gave none.
summarise() {
    printf '\nAll targets\n'
    jq -r '(input_filename | sub(".*/"; "") | rtrimstr(".json")) as $name
        | .figures[] | "\(.verdict)\t\($name): \(.what): \(.value | if . then . * 1000 | round / 1000 else "?" end) (\(.target))"' "$@"
    scripts/install-packages gnuplot-nox:gnuplot
    scripts/chart "$@" >dist/bench/performance.svg
    say "wrote dist/bench/performance.svg"
}
