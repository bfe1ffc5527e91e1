//! Tables and pictures.

use podwire_model::facts::Owner;
use podwire_source::manifests::Input;
use podwire_source::survey;

use crate::{SHOP, pod, policy, reach};

fn shop(arguments: &str) -> String {
    reach(&[("shop.yaml", SHOP)], &format!("-f shop.yaml {arguments}")).out
}

#[test]
fn the_manual_shows_what_is_printed() {
    let (manual, table) = (include_str!("../../../../docs/reference/reach.md"), shop(""));
    assert!(table.contains("shop/db") && manual.contains(&table), "{table}");
}

#[test]
fn a_workload_or_a_namespace_can_be_picked_and_drawn() {
    let forms = ["shop/sts/db", "-n monitoring", "backup -o mermaid", "backup -o dot"];
    insta::assert_snapshot!(forms.map(shop).join("\n"));
}

#[test]
fn a_large_cluster_is_folded_and_a_long_table_is_cut() {
    let team = |n| format!("{{name: app, namespace: team{n}}}");
    let mut manifests = String::new();
    for n in 0..600 {
        manifests += &format!("---\n{{kind: Pod, metadata: {}}}\n", team(n));
    }
    let lines = |manifests: &str, flags: &str| {
        let ended = reach(&[("-", manifests)], &format!("-f - {flags}"));
        Vec::from_iter((ended.out + &ended.errors).lines().map(String::from))
    };
    assert_eq!(lines(&manifests, "").len(), 3 + 4);

    for n in 0..550 {
        let spec = "{ingress: [{from: [{podSelector: {}}]}]}";
        manifests += &format!("---\n{{kind: NetworkPolicy, metadata: {}, spec: {spec}}}\n", team(n));
        manifests += &format!("---\n{{kind: Pod, metadata: {{name: db, namespace: team{n}}}}}\n");
    }
    let (all, cut) = (lines(&manifests, "--all"), lines(&manifests, ""));
    assert_eq!(all.len(), 3 + 4 + 550);
    assert!(
        all[3].starts_with("every workload ") && all[3].contains("every workload with no ingress policy")
    );
    assert!(cut.last().unwrap().starts_with("And 54 more lines; pick a namespace with -n"));
    assert!(lines(&manifests, "-o dot")[0].contains("that makes 554 arrows"));
}

#[test]
fn a_name_stays_data() {
    // Only a bundle can have such a name: in a dump, this owner would be passed over.
    let owner = Owner::new("X", "a\"]-->b<i>\\\x1b[2J\n");
    let manifests = pod("a", "") + &pod("b", "") + &policy("b", "");
    let mut facts = survey::from_inputs(&[Input::new("-", manifests)]).unwrap();
    (facts.pods[0].workload, facts.pods[0].owner) = (owner.clone(), owner);
    let bundle =
        serde_json::json!({"podwireBundle": 1, "writtenBy": "", "facts": facts, "observed": {}}).to_string();
    for (format, shown) in [
        ("table", r#"a"]-->b<i>\\u{1b}[2J\n"#),
        ("json", r#"a\"]-->b<i>\\\u001b[2J\n[X]"#),
        ("dot", r#""a\"]-->b<i>\\\\u{1b}[2J\\n""#),
        ("mermaid", r##""a#34;#93;--#62;b#60;i#62;#92;#92;u#123;1b#125;#91;2J#92;n""##),
    ] {
        let text = reach(&[("-", &bundle)], &format!("-f - -o {format}")).out;
        assert!(text.contains(shown) && !text.contains('\x1b'), "{text}");
    }
}

#[test]
fn f28_a_range_with_exceptions_is_one_line() {
    let rules = "ingress: [{from: [{ipBlock: {cidr: '2001:db8::/32', except: ['2001:db8:1::/48']}},
        {ipBlock: {cidr: 172.16.0.0/12, except: [172.17.0.0/16]}}, {ipBlock: {cidr: 172.17.2.0/24}}]}]";
    let files = [("open", &*pod("a", "")), ("shut", &*(pod("a", "") + &policy("a", rules)))];
    let clients = |arguments| {
        let table = reach(&files, arguments).out;
        let cells = table.lines().flat_map(|line| line.split("  ").map(str::trim));
        Vec::from_iter(cells.filter(|cell| cell.contains("172.") || cell.contains("::")).map(String::from))
    };
    assert_eq!(
        clients("-f shut"),
        ["172.16.0.0/12 but 172.17.0.0/16", "172.17.2.0/24", "2001:db8::/32 but 2001:db8:1::/48"]
    );
    assert_eq!(
        clients("-f open --diff shut"),
        [
            "any outside address but 172.16.0.0/12, 2001:db8::/32",
            "172.17.0.0/16 but 172.17.2.0/24",
            "2001:db8:1::/48"
        ]
    );
}
