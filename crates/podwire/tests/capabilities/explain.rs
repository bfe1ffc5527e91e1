//! `podwire cni check`.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use podwire_cni::install::{self, CONFIGURATION_FILE};
use serde_json::Value;
use tempfile::TempDir;

const PODWIRE: &str = env!("CARGO_BIN_EXE_podwire");
const MYNET: &str = r#"{"cniVersion": "1.0.0", "name": "mynet", "type": "bridge", "bridge": "cni0", "isGateway": true, "ipMasq": true,
 "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.244.1.0/24"}]]}}"#;
const FAULTY: &str = r#"{
  "cniVersion": "1.2",
  "name": "my net",
  "plugins": [
    {"type": "portmap", "capabilities": {"portMapping": true}},
    {
      "type": "bridge",
      "isDefaultGateway": true,
      "mtu": 1500,
      "MTU": "large",
      "ipam": {"type": "host-local", "ranges": [[
        {"subnet": "10.244.1.0/24"},
        {"subnet": "10.244.2.0/33"}
      ]]}
    },
    {"type": "podwire", "stateDir": "state", "rundirectory": "/run"},
    {"type": "bandwidth", "capabilities": {"bandwidth": true}},
    {"type": "../\u001b[2J"}
  ]
}"#;

/// The exit code and the output.
fn run(dir: &TempDir, arguments: &[&str]) -> (i32, String) {
    let output =
        Command::new(PODWIRE).current_dir(dir).args(["cni", "check"]).args(arguments).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn check(name: &str, content: impl AsRef<[u8]>, arguments: &[&str]) -> (i32, String) {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join(name), content).unwrap();
    run(&dir, &[&[name], arguments].concat())
}

#[test]
fn features_are_traced_to_their_lines_and_the_missing_ones_named() {
    let (code, said) = check("mynet.conf", MYNET, &[]);
    assert_eq!(code, 0);
    insta::assert_snapshot!("mynet", said);
    assert_eq!(check("mynet.conf", MYNET.replace('\n', "\r\n"), &[]), (code, said));
    insta::assert_snapshot!("json", check("mynet.conf", MYNET, &["-o", "json"]).1);
}

#[test]
fn every_fault_is_told_with_its_line() {
    let (code, said) = check("bad.conflist", FAULTY, &[]);
    assert_eq!(code, 1);
    insta::assert_snapshot!("faulty", said);
}

#[test]
fn the_agents_own_file_serves_everything() {
    let dir = TempDir::new().unwrap();
    install::configuration(dir.path(), "/run/podwire", "/var/lib/podwire").unwrap();
    let (code, said) = run(&dir, &[CONFIGURATION_FILE, "-o", "json"]);
    let explanation: Value = serde_json::from_str(&said).unwrap();
    assert!(code == 0 && explanation["findings"] == Value::Array(vec![]), "{said}");
    assert!(
        explanation["features"].as_array().unwrap().iter().all(|it| it["servedBy"] == "podwire"),
        "{said}"
    );
}

#[test]
fn programs_are_looked_for_and_an_original_may_take_what_ours_would_refuse() {
    let bin = TempDir::new().unwrap();
    let check = || {
        check(
            "a.conf",
            MYNET.replace("\"isGateway\"", "\"colour\""),
            &["--cni-bin-dir", bin.path().to_str().unwrap()],
        )
    };
    symlink(PODWIRE, bin.path().join("bridge")).unwrap();
    let (code, said) = check();
    assert!(code == 1 && said.contains("bridge (podwire's), host-local (not installed)"), "{said}");
    assert!(said.contains("a.conf:1: error: colour") && said.contains("has no program host-local"), "{said}");
    fs::remove_file(bin.path().join("bridge")).unwrap();
    ["bridge", "host-local"].iter().for_each(|name| symlink("/bin/true", bin.path().join(name)).unwrap());
    let (code, said) = check();
    assert!(code == 0 && said.contains("warning: podwire's bridge would refuse this"), "{said}");
}

#[test]
fn rt_1_2_a_file_that_a_runtime_cannot_read_is_refused_with_the_cause() {
    let list = |plugins: &str| format!(r#"{{"name": "n", "cniVersion": "1.0.0", "plugins": [{plugins}]}}"#);
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let shapers = ["podwire", "bandwidth"]
        .map(|it| format!(r#"{{"type": "{it}", "capabilities": {{"bandwidth": true}}}}"#));
    let many_keys: String = (0..50_000).map(|index| format!("\"k{index}\": 1,\n")).collect();
    let cases: [(&str, Vec<u8>, i32, &str); 20] = [
        ("a.conf", format!("\u{feff}{MYNET}").into(), 1, ":1: error: the file starts with a byte order mark"),
        ("a.conf", utf16(&format!("\u{feff}{MYNET}")), 1, "UTF-16"),
        ("a.conf", utf16(MYNET), 1, "UTF-16"),
        (
            "a.conf",
            b"{\"name\": \"n\", \"type\": \"ptp\",\r\n\"a\": \"caf\xe9\"}".into(),
            0,
            ":2: warning: this line is not UTF-8",
        ),
        ("a.conf", " \n".into(), 1, "is empty"),
        ("a.conf", "[]".into(), 1, "one JSON object"),
        (
            "a.conf",
            "{\n  // the name\n}".into(),
            1,
            ":2: error: this is not JSON: key must be a string in column 3; JSON has no comments",
        ),
        ("a.conf", "{\"a\": 1,\n\n}".into(), 1, ":3: error: this is not JSON: trailing comma"),
        ("a.conf", "{\"é\": “n”}".into(), 1, "column 7; JSON takes only straight double quotes"),
        ("a.conf", "{\"a\": 1\n\"b\": 2}".into(), 1, "a comma is missing"),
        ("a.conf", MYNET[..90].into(), 1, "ends too early"),
        ("a.conf", "[".repeat(100_000).into(), 1, "more than 127"),
        ("a.conf", " ".repeat((1 << 20) + 1).into(), 1, "larger than 1 MiB"),
        (
            "a.conf",
            format!("{{{many_keys} \"type\": \"podwire\"}}").into(),
            1,
            "Not shown: 49902 more findings",
        ),
        ("a.conflist", MYNET.into(), 1, "must end in .conf\n"),
        ("a.conf", list(MYNET).into(), 1, "must end in .conflist"),
        ("a.bak", MYNET.into(), 0, "runtimes pass this file by"),
        ("a.conflist", list("").into(), 1, "1 to 64 objects"),
        (
            "a.conflist",
            list(&shapers.join(",\n")).into(),
            1,
            ":2: error: podwire on line 1 limits bandwidth too",
        ),
        ("a.conflist", list(r#"{"type": "flannel"}"#).into(), 0, "flannel may serve it"),
    ];
    for (name, content, wanted, words) in cases {
        let (code, said) = check(name, content, &[]);
        assert!(code == wanted && said.contains(words), "{words}: {code}: {said}");
    }
    let dir = TempDir::new().unwrap();
    assert!(run(&dir, &["/dev/zero"]).1.contains("larger than 1 MiB"));
    assert_eq!([run(&dir, &["absent.conf"]).0, run(&dir, &["."]).0], [2, 2]);
}
