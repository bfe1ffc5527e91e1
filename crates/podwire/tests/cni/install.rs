//! Binaries and configuration on a node. The program that is installed here is this test.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use podwire_cni::install::{self, CONFIGURATION_FILE};
use serde_json::{Value, json};
use tempfile::TempDir;

#[test]
fn binaries_are_written_once_and_a_foreign_loopback_stays() {
    // On this program's file system, and on another.
    for parent in [env!("CARGO_TARGET_TMPDIR"), "/dev/shm"] {
        let dir = TempDir::new_in(parent).unwrap();
        let bin = dir.path().join("opt/cni/bin");
        let (plugin, loopback) = (bin.join("podwire"), bin.join("loopback"));
        assert!(install::binaries(&bin).unwrap());
        assert!(!install::binaries(&bin).unwrap());
        assert_eq!(fs::metadata(&loopback).unwrap().ino(), fs::metadata(&plugin).unwrap().ino());

        let program = fs::read("/proc/self/exe").unwrap();
        let mut other_release = program.clone();
        *other_release.last_mut().unwrap() ^= 1;
        for (path, content) in [(&plugin, &other_release[..]), (&loopback, b"foreign")] {
            fs::remove_file(path).unwrap();
            fs::write(path, content).unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        fs::write(bin.join("podwire.new"), "left by a kill").unwrap();
        assert!(install::binaries(&bin).unwrap());
        assert!(fs::read(&plugin).unwrap() == program && fs::metadata(&plugin).unwrap().mode() & 0o111 != 0);
        assert_eq!(fs::read(&loopback).unwrap(), b"foreign");
        assert_eq!(fs::read_dir(&bin).unwrap().count(), 2);
    }
}

#[test]
fn rt_3_4_the_configuration_arrives_by_a_rename_and_keeps_what_others_chained() {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join(CONFIGURATION_FILE);
    let write = |state_dir| install::configuration(dir.path(), "/run/podwire", state_dir).unwrap();
    let read = || serde_json::from_slice::<Value>(&fs::read(&file).unwrap()).unwrap();
    let watch = Inotify::init(InitFlags::IN_CLOEXEC).unwrap();
    watch.add_watch(dir.path(), AddWatchFlags::IN_ALL_EVENTS).unwrap();

    assert!(write("/a"));
    let events = watch.read_events().unwrap().into_iter();
    let of_file = events.filter(|event| event.name.as_ref().is_some_and(|name| name == CONFIGURATION_FILE));
    assert_eq!(of_file.map(|event| event.mask).collect::<Vec<_>>(), [AddWatchFlags::IN_MOVED_TO]);
    let mut list = json!({
        "name": "podwire", "cniVersion": "1.0.0", "cniVersions": ["1.0.0", "1.1.0"],
        "plugins": [{ "type": "podwire", "runDir": "/run/podwire", "stateDir": "/a" }],
    });
    assert_eq!(read(), list);

    list["plugins"].as_array_mut().unwrap().push(json!({ "type": "istio-cni", "log_level": "info" }));
    fs::write(&file, list.to_string()).unwrap();
    assert!(!write("/a"));
    assert!(write("/b"));
    list["plugins"][0]["stateDir"] = "/b".into();
    assert_eq!(read(), list);

    fs::write(&file, "{ broken").unwrap();
    assert!(write("/b"));
    assert_eq!(read()["plugins"], json!([list["plugins"][0]]));
    assert_eq!(fs::read(file.with_added_extension("unreadable")).unwrap(), b"{ broken");
}

#[test]
fn rt_1_a_file_that_sorts_before_ours_is_found() {
    let dir = TempDir::new().unwrap();
    install::configuration(dir.path(), "/run/podwire", "/var/lib/podwire").unwrap();
    for name in ["10-flannel.conflist", "00-aaa.bak"] {
        fs::write(dir.path().join(name), "{}").unwrap();
    }
    assert_eq!(install::shadowing_configuration(dir.path()), None);
    fs::write(dir.path().join("00-multus.conf"), "{}").unwrap();
    assert_eq!(install::shadowing_configuration(dir.path()), Some(dir.path().join("00-multus.conf")));
}
