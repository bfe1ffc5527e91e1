//! `--diff`

use crate::{Ended, SHOP, entries, pod, reach};

fn diff(after: &str, options: &str) -> Ended {
    reach(
        &[("main/shop.yaml", SHOP), ("branch/shop.yaml", after)],
        &format!("-f main --diff branch {options}"),
    )
}

#[test]
fn a_change_of_form_or_scale_is_no_difference() {
    let same = SHOP.replace("replicas: 2", "replicas: 700").replace("[web, backup]", "[backup, web, web]");
    let ended = diff(&same, "");
    assert_eq!(
        (ended.code, &*ended.out),
        (0, "Going from main to branch opens nothing and closes nothing.\n")
    );
    assert_eq!(diff(&same, "-o json").out, "[]\n");
}

#[test]
fn what_opens_and_closes_is_listed_in_every_format_and_exits_with_1() {
    let after = SHOP.replace("[web, backup]", "[web]").replace("192.0.2.0/24", "192.0.2.0/23");
    let [table, json, mermaid, dot] =
        ["table", "json", "mermaid", "dot"].map(|format| diff(&after, &format!("-o {format}")));
    assert_eq!([table.code, json.code, mermaid.code, dot.code], [1; 4]);
    assert_eq!(
        Vec::from_iter(entries(&json)),
        [
            "closed shop/backup[CronJob] > shop/db[StatefulSet] TCP 5432-5432",
            "opened 192.0.3.0/24 > shop/web[Deployment] TCP 8080-8080"
        ]
    );
    insta::assert_snapshot!([table.out, mermaid.out, dot.out].join("\n"));
    assert_eq!(diff(&after, "prometheus").code, 0);
}

#[test]
fn a_new_workload_a_wider_name_and_audit_mode_all_open_something() {
    let audited = SHOP.replace("{name: shop}", "{name: shop, labels: {podwire.io/policy: audit}}");
    for (after, opened) in [
        (SHOP.to_owned() + &pod("new", ""), "opened new[Pod] > monitoring/prometheus[Deployment] all"),
        (SHOP.replace("*.s3.", "*."), "opened shop/backup[CronJob] > *.example.org[Domain] TCP 443-443"),
        (audited, "opened shop/db[StatefulSet] > 0.0.0.0/0 all"),
    ] {
        let found = entries(&diff(&after, "-o json"));
        assert!(found.contains(opened) && found.iter().all(|it| it.starts_with("opened")), "{found:#?}");
    }
}

#[test]
fn an_error_exits_with_2() {
    for (ended, words) in [
        (diff("kind: [", ""), "branch/shop.yaml:1: "),
        (diff("{kind: NetworkPolicy, metadata: {name: p}}", ""), "branch has no workload"),
        (reach(&[("-", SHOP)], "-f - --diff missing"), "missing: cannot read it"),
        (reach(&[("-", SHOP)], "-f - --diff -"), "standard input can be read only once"),
    ] {
        assert!(ended.code == 2 && ended.out.is_empty() && ended.errors.contains(words), "{}", ended.errors);
    }
}
