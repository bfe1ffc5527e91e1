//! The program as kubectl's plugin, its completions, and when it uses colour.
#![cfg(test)]

use std::os::unix::fs::symlink;
use std::process::Command;

/// Runs a line of bash with the program on the `PATH` under all its names. Returns both streams.
fn bash(line: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    for name in ["podwire", "kubectl-podwire", "kubectl_complete-podwire"] {
        symlink(env!("CARGO_BIN_EXE_podwire"), folder.path().join(name)).unwrap();
    }
    let path = format!("{}:{}", folder.path().display(), std::env::var("PATH").unwrap());
    let mut command = Command::new("bash");
    command.args(["-c", line]).current_dir(&folder).env_clear().env("PATH", path).env("TERM", "xterm");
    let output = command.output().expect("these tests need bash");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[track_caller]
fn assert_says(line: &str, words: &str) {
    let said = bash(line);
    assert!(said.contains(words), "`{line}` does not say {words:?}:\n{said}");
}

#[test]
fn help_and_errors_use_the_name_that_was_typed() {
    assert_says("podwire plan --help", "Usage: podwire plan");
    assert_says("kubectl-podwire", "Usage: kubectl podwire <COMMAND>");
    assert_says("kubectl-podwire show services --nonsense", "Usage: kubectl podwire show services");
    assert_says("kubectl-podwire plan --help", "\n  kubectl podwire plan -f");
}

#[test]
fn kubectls_flags_count_in_front_of_the_command_too() {
    let commands = [
        "status",
        "show pods -n shop",
        "flows -n shop",
        "reach -n shop",
        "plan",
        "why a b -n shop",
        "doctor",
    ];
    for command in commands {
        assert_says(
            &format!("kubectl-podwire --kubeconfig absent.yaml --context=c {command}"),
            "absent.yaml",
        );
    }
    for flag in ["-n shop", "-nshop", "--namespace=shop"] {
        assert_says(&format!("podwire {flag} show services web --kubeconfig absent.yaml"), "absent.yaml");
    }
    assert_says("podwire -n shop --help", "Commands:");
    assert_says("podwire -n shop demo", "unexpected argument '-n'");
}

#[test]
fn kubectl_is_offered_commands_flags_and_values() {
    let offered = |words: &str| {
        let said = bash(&format!("kubectl_complete-podwire {words}"));
        said.lines().map(|line| line.split('\t').next().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(offered("pl"), "plan :4");
    assert_eq!(offered("--context c -n shop show r"), "routes :4");
    assert_eq!(offered("plan --node-"), "--node-prefix :4");
    assert_eq!(offered("plan -o ''"), "table json :4");
    assert_eq!(offered("plan -f ''"), ":0");
    assert!(offered("").contains("status") && !offered("''").contains("query"));
}

#[test]
fn bash_completes_with_the_printed_script() {
    let ask = "COMP_WORDS=(podwire plan --sug) COMP_CWORD=2; _podwire podwire --sug plan";
    assert_eq!(
        bash(&format!("source <(podwire completions bash); {ask}; echo ${{COMPREPLY[@]}}")),
        "--suggest\n"
    );
    assert_says("podwire completions zsh", "#compdef podwire");
    assert_says("podwire completions fish", "complete -c podwire");
}

#[test]
fn colour_is_for_a_terminal_and_only_without_no_color() {
    for command in ["podwire plan --pods 10.244.0.0/16", "podwire --help"] {
        let on_terminal = format!("script --quiet --command '{command}' /dev/null");
        assert_says(&on_terminal, "\x1b[1m");
        for plain in [command.into(), format!("NO_COLOR=1 {on_terminal}")] {
            let said = bash(&plain);
            assert!(said.contains("pods") && !said.contains('\x1b'), "{plain}: {said:?}");
        }
    }
}
