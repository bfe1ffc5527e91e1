//! The manual says what the program does: its commands, flags, chart values and links all exist.
#![cfg(test)]

mod help;
mod pages;

use std::fs;

use self::help::Help;
use self::pages::{Page, repository};

#[test]
fn the_command_line_reference_is_the_programs_own_help() {
    let path = repository().join("docs/reference/command-line.md");
    let wanted = Help::of(&[]).as_page();
    if std::env::var_os("INSTA_UPDATE").is_some_and(|mode| mode == "always") {
        fs::write(&path, &wanted).unwrap();
    }
    assert!(
        fs::read_to_string(&path).unwrap() == wanted,
        "{} is out of date; run `INSTA_UPDATE=always ./dev test command_line_reference`",
        path.display()
    );
}

/// Asserts that `faults_of` finds nothing in any page, and that it had `least` things to look at.
fn check_pages(least: usize, faults_of: impl Fn(&Page) -> Vec<Option<String>>) {
    let (mut checked, mut faults) = (0, Vec::new());
    for page in Page::all() {
        let found = faults_of(&page);
        checked += found.len();
        faults.extend(found.into_iter().flatten().map(|fault| format!("{}: {fault}", page.path.display())));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(checked >= least, "only {checked} were found to check");
}

#[test]
fn every_command_in_the_manual_exists_with_its_flags() {
    let help = Help::of(&[]);
    assert_eq!(help.fault_in(&["show", "pods", "-n", "shop", "--node=a"]), None);
    for wrong in [&["shwo"][..], &["show", "pod"], &["why", "a", "b", "--tcpp"], &["status", "-Z"]] {
        assert!(help.fault_in(wrong).is_some(), "{wrong:?}");
    }
    check_pages(100, |page| page.commands().iter().map(|words| help.fault_in(words)).collect());
}

#[test]
fn every_value_that_the_manual_sets_is_in_the_chart() {
    let values = fs::read_to_string(repository().join("charts/podwire/values.yaml")).unwrap();
    let values: serde_json::Value = serde_saphyr::from_str(&values).unwrap();
    let fault = |name: &str| {
        // Below an empty map or a selector, the keys are the user's.
        let known = values.pointer(&format!("/{}", name.replace('.', "/"))).is_some()
            || name.starts_with("nodeSelector.");
        (!known).then(|| format!("the chart has no value {name}"))
    };
    check_pages(10, |page| page.values().into_iter().map(fault).collect());
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    check_pages(100, |page| {
        let fault = |link: &String| {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let holds =
                path.exists() && (anchor.is_empty() || Page::read(path).anchors.contains(&anchor.into()));
            (!holds).then(|| format!("{link} leads nowhere"))
        };
        page.links.iter().filter(|link| !link.contains("://")).map(fault).collect()
    });
}
