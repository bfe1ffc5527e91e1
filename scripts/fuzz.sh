# shellcheck shell=bash
# ./dev test fuzz

test_fuzz() {
    local chosen=() seconds=30 fuzzer targets name corpus failed=0
    while (($#)); do
        case $1 in
        --seconds) seconds=${2:-} && shift ;;
        *) chosen+=("$1") ;;
        esac
        shift || true
    done
    [[ $seconds =~ ^[1-9][0-9]*$ ]] || die "--seconds takes a whole number above 0."
    need_root "Fuzzing the proxy"
    need_build_tools
    scripts/install-packages g++:g++ iproute2
    [[ -f $(libfuzzer) ]] || scripts/install-packages libclang-rt-dev
    [[ -f $(libfuzzer) ]] || die "clang lacks libFuzzer; install its compiler-rt."
    # With a test among its targets, the build shares its dependencies with `./dev test`.
    PODWIRE_LIBFUZZER=$(libfuzzer) RUSTC_WORKSPACE_WRAPPER=$PWD/scripts/instrument \
        cargo build --locked --workspace --features podwire-fuzz/guided --bin guided --test seeded
    fuzzer=$(target_dir)/debug/guided
    mapfile -t targets < <("$fuzzer")
    for name in "${chosen[@]}"; do
        [[ " ${targets[*]} " == *" $name "* ]] || die "There is no fuzz target '$name', only: ${targets[*]}"
    done
    ((${#chosen[@]})) || chosen=("${targets[@]}")
    for name in "${chosen[@]}"; do
        corpus=$(target_dir)/fuzz/$name
        mkdir -p "$corpus"
        # The entropic schedule takes time by the square of the edges, of which the larger targets have 100,000.
        if as_root "$fuzzer" "$name" "$corpus" -max_total_time="$seconds" -len_control=100 -entropic=0 -timeout=20 \
            -rss_limit_mb=1024 -exact_artifact_path="$corpus.failed" 2>"$corpus.log"; then
            say "$name: $(grep -w DONE "$corpus.log")"
        else
            grep -A8 -E 'panicked|ERROR' "$corpus.log" | cut -c-1000 >&2
            say "$name FAILED. To try that input alone: PODWIRE_INPUT=$corpus.failed ./dev test fuzz_$name"
            failed=1
        fi
    done
    return "$failed"
}

libfuzzer() {
    local folder
    folder=$(clang -print-runtime-dir)
    # The name holds the architecture, unless the folder's does.
    compgen -G "$folder/libclang_rt.fuzzer_no_main.a" || echo "$folder/libclang_rt.fuzzer_no_main-$(uname -m).a"
}
