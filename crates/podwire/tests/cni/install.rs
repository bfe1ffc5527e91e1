//! Binaries and configuration on a node. The program that is installed here is this test.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::time::Duration;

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
        let program = fs::read("/proc/self/exe").unwrap();
        assert!(
            fs::read(&loopback).unwrap() == program && fs::metadata(&loopback).unwrap().mode() & 0o111 != 0
        );

        // As another installer's `cp -f` does.
        fs::write(&loopback, "foreign").unwrap();
        assert!(fs::read(&plugin).unwrap() == program);
        assert!(!install::binaries(&bin).unwrap());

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
fn our_own_loopback_is_upgraded_and_is_never_a_link() {
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (plugin, loopback) = (dir.path().join("podwire"), dir.path().join("loopback"));
    let program = fs::read("/proc/self/exe").unwrap();
    let installs_a_copy = || {
        assert!(install::binaries(&dir).unwrap());
        assert!(fs::read(&plugin).unwrap() == program && fs::read(&loopback).unwrap() == program);
        let file = fs::symlink_metadata(&loopback).unwrap();
        assert_eq!((file.is_file(), file.nlink()), (true, 1));
    };
    for path in [&plugin, &loopback] {
        fs::write(path, "an older release").unwrap();
    }
    installs_a_copy();
    fs::remove_file(&loopback).unwrap();
    symlink("podwire", &loopback).unwrap();
    installs_a_copy();

    fs::remove_file(&loopback).unwrap();
    symlink("elsewhere", &loopback).unwrap();
    assert!(!install::binaries(&dir).unwrap());
    assert_eq!(fs::read_link(&loopback).unwrap().as_os_str(), "elsewhere");
}

#[test]
fn a_verified_binary_is_compared_again_only_when_it_changes() {
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let plugin = dir.path().join("podwire");
    fs::copy("/proc/self/exe", &plugin).unwrap();
    fs::write(dir.path().join("loopback"), "foreign").unwrap();
    assert!(!install::binaries(&dir).unwrap());

    let file = File::options().write(true).open(&plugin).unwrap();
    let verified = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(b"spoilt", 0).unwrap();
    file.set_modified(verified).unwrap();
    assert!(!install::binaries(&dir).unwrap(), "the file was read again");
    file.set_modified(verified + Duration::from_secs(1)).unwrap();
    assert!(install::binaries(&dir).unwrap());
    assert!(fs::read(&plugin).unwrap() == fs::read("/proc/self/exe").unwrap());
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
        "plugins": [{ "type": "podwire", "runDir": "/run/podwire", "stateDir": "/a",
                      "capabilities": { "portMappings": true, "bandwidth": true } }],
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
fn a_capability_is_left_to_a_chained_plugin_for_as_long_as_that_is_there() {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join(CONFIGURATION_FILE);
    let completed = |own: Value, others: &[&Value]| {
        let plugins: Vec<_> = [&own].into_iter().chain(others.iter().copied()).collect();
        fs::write(&file, json!({ "plugins": plugins }).to_string()).unwrap();
        install::configuration(dir.path(), "/r", "/s").unwrap();
        assert!(!install::configuration(dir.path(), "/r", "/s").unwrap());
        let list: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        assert!(list["plugins"].as_array().unwrap()[1..].iter().eq(others.iter().copied()));
        list["plugins"][0].clone()
    };
    let portmap = json!({ "type": "portmap", "capabilities": { "portMappings": true } });
    let bandwidth = json!({ "type": "bandwidth", "Capabilities": { "bandwidth": true } });
    let for_all = json!({ "type": "bandwidth", "egressRate": 1_000_000, "egressBurst": 100_000 });

    let alone = completed(json!({ "type": "podwire" }), &[]);
    assert_eq!(completed(alone.clone(), &[&portmap])["capabilities"], json!({ "bandwidth": true }));
    assert_eq!(completed(alone.clone(), &[&for_all])["chainedBandwidth"], "allPods");
    // An earlier release's plugin would refuse either capability, so after a rollback this chain still works.
    let chained = completed(alone.clone(), &[&portmap, &bandwidth]);
    assert_eq!(chained["capabilities"], json!({ "io.kubernetes.cri.pod-annotations": true }));
    assert_eq!(chained["chainedBandwidth"], "annotatedPods");
    assert_eq!(completed(chained, &[]), alone);

    let declined = json!({ "portMappings": false, "bandwidth": true, "ips": true });
    assert_eq!(
        completed(json!({ "type": "podwire", "capabilities": declined }), &[])["capabilities"],
        declined
    );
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
