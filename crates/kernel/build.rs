//! Compiles the fast path's BPF program, which the crate embeds.

use std::env;
use std::path::PathBuf;

fn main() {
    println!("cargo::rerun-if-changed=bpf");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    // Debian keeps asm/types.h in a folder that clang does not search for the BPF target.
    let multiarch = format!("-I/usr/include/{}-linux-gnu", env::consts::ARCH);
    let variant = if cfg!(feature = "variant") { "-DVARIANT" } else { "-UVARIANT" };
    let built = libbpf_cargo::SkeletonBuilder::new()
        .source("bpf/fastpath.bpf.c")
        .obj(out.join("fastpath.bpf.o"))
        .clang_args([multiarch.as_str(), variant, "-mcpu=v3", "-Wall", "-Werror", "-fno-strict-aliasing"])
        .build();
    if let Err(error) = built {
        panic!("cannot compile the BPF program, which needs clang (apt-get install clang): {error:#}");
    }
}
