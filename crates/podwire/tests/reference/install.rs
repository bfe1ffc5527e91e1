//! `podwire cni install`

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::site::{PODWIRE, on_host, sh};

fn install(dir: &Path, options: &[&str]) -> (bool, String) {
    let output = Command::new(PODWIRE).args(["cni", "install"]).arg(dir).args(options).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_says(dir: &Path, options: &[&str], words: &str) {
    let (succeeded, said) = install(dir, options);
    assert!(succeeded && said.contains(words), "{said}");
}

#[test]
fn the_originals_are_kept_through_upgrades_of_either_side_and_can_be_restored() {
    let dir = TempDir::new().unwrap();
    let (dir, only) = (dir.path(), ["--only", "bridge"]);
    let read = |name| fs::read_to_string(dir.join(name)).unwrap();
    fs::write(dir.join("bridge"), "first").unwrap();
    fs::write(dir.join("cni"), "k3s' one program").unwrap();
    symlink("cni", dir.join("portmap")).unwrap();
    assert_says(dir, &[], "bridge.original");
    for name in podwire_cni::reference::TYPES {
        let said = Command::new(dir.join(name)).env_clear().output().unwrap().stderr;
        assert!(String::from_utf8_lossy(&said).contains(&format!("podwire: CNI plugin {name}")));
        assert_eq!(fs::symlink_metadata(dir.join(name)).unwrap().nlink(), 1);
    }
    assert_eq!((read("bridge.original"), read("cni")), ("first".into(), "k3s' one program".into()));
    assert_says(dir, &only, "already installed");

    fs::write(dir.join("bridge"), b"\x7fELF of another release, which writes 00-podwire.conflist").unwrap();
    assert_says(dir, &only, "updated");
    fs::write(dir.join("bridge"), "second").unwrap();
    assert_says(dir, &only, "the original is");
    assert_eq!((read("bridge.original"), read("bridge.original.1")), ("second".into(), "first".into()));

    assert_says(dir, &["--restore", "--only", "bridge,portmap,loopback"], "stays podwire");
    assert_eq!(
        (read("bridge"), fs::read_link(dir.join("portmap")).unwrap()),
        ("second".into(), "cni".into())
    );
    assert_says(dir, &["--restore", "--only", "bridge"], "is not podwire");
}

#[test]
fn a_full_disk_leaves_the_plugin_as_it_was() {
    on_host(|| {
        sh("mkdir /run/small; mount -t tmpfs -o size=1m none /run/small; echo original >/run/small/bridge");
        let (succeeded, said) = install("/run/small".as_ref(), &[]);
        assert!(!succeeded && said.contains("/run/small/bridge: No space left"), "{said}");
        assert_eq!(sh("cd /run/small; ls; cat bridge"), "bridge\nbridge.original\noriginal\n");
    });
}
