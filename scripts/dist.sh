# shellcheck shell=bash
# ./dev dist

host_triple() { rustc -vV | sed -n 's/^host: //p'; }

release_dir() { echo "$(target_dir)/$(host_triple)/release"; }

# build_release TARGET-OPTION...: static, and under --target, so that the flags reach neither build scripts nor
# the debug build. --workspace gives every binary the same features, so that they share their dependencies.
build_release() {
    local flags=(-Ctarget-feature=+crt-static "--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo") triple
    scripts/install-packages libzstd-dev
    # Newer releases of libelf need zstd, which libbpf-sys does not name.
    flags+=("-Clink-args=-Wl,-Bstatic -lzstd -lc")
    # The binary relocates itself at every start. Packed, the list of places is a fiftieth of the size.
    flags+=("-Clink-arg=-Wl,-z,pack-relative-relocs")
    # For full RELRO, rustc would call every function through a table that needs relocating. The linker gives it without.
    flags+=(-Crelro-level=partial "-Clink-arg=-Wl,-z,now")
    triple=$(host_triple)
    env "LIBBPF_SYS_LIBRARY_PATH_${triple//-/_}=$(pkg-config --variable=libdir libelf)" \
        CARGO_ENCODED_RUSTFLAGS="$(IFS=$'\x1f' && echo "${flags[*]}")" \
        cargo build --locked --release --target "$triple" --workspace --features libbpf-rs/static "$@"
}

cmd_dist() {
    need_build_tools
    build_release --bin=podwire
    install -D "$(release_dir)/podwire" dist/podwire
    # The names under which kubectl looks for a plugin and its completion.
    ln -sf podwire dist/kubectl-podwire
    ln -sf podwire dist/kubectl_complete-podwire
    [[ $(ldd dist/podwire 2>&1) != *'=>'* ]] || die "dist/podwire is not static: $(ldd dist/podwire)"
    scripts/image dist/podwire dist/podwire-image.tar
    say "wrote dist/podwire and dist/podwire-image.tar"
}
