//! The upstream cases for both kinds of policy, restated as tables. docs/testing.md says which is which.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::grid::{Grid, Labels};
use super::{install_definition, policy, tidily};
use crate::world::World;

/// All policies and further labels that there are at one time, and what they must do.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    case: String,
    /// Specs. One with the key `in` is a NetworkPolicy of that namespace.
    policies: Vec<Value>,
    labels: Labels,
    expect: Vec<String>,
}

pub fn pol_1_to_15_network_policies(world: &World) -> Result<()> {
    tidily(world, || play(world, read(world, include_str!("network.yaml"))?))
}

pub fn pol_20_to_23_cluster_policies(world: &World) -> Result<()> {
    let mut cases = Vec::new();
    for tier in ["Admin", "Baseline"] {
        for directions in [&["ingress"][..], &["egress"], &["ingress", "egress"]] {
            cases.extend((0..3).map(|turn| rule_order(tier, directions, turn)));
        }
        cases.extend(read(world, &include_str!("each_tier.yaml").replace("$tier", tier))?);
    }
    cases.extend(read(world, include_str!("across_tiers.yaml"))?);
    tidily(world, || install_definition(world).and_then(|()| play(world, cases)))
}

/// Three rules for the same peer, with each action first in turn, and rules for one port of each protocol.
fn rule_order(tier: &str, directions: &[&str], turn: usize) -> Case {
    let mut actions = ["Accept", "Deny", "Pass"];
    actions.rotate_left(turn);
    let y = json!({"namespaces": {"matchLabels": {"ns": "y"}}});
    let [za, zb] = ["a", "b"].map(|pod| {
        json!({"pods": {"namespaceSelector": {"matchLabels": {"ns": "z"}}, "podSelector": {"matchLabels": {"pod": pod}}}})
    });
    let ports = json!([
        {"tcp": {"destinationPort": {"number": 8080}}},
        {"udp": {"destinationPort": {"number": 8081}}},
        {"sctp": {"destinationPort": {"range": {"start": 8000, "end": 8080}}}},
    ]);
    let on = "on tcp/8080 udp/8081 sctp/8080";
    let mut spec =
        json!({"tier": tier, "priority": 7, "subject": {"namespaces": {"matchLabels": {"ns": "x"}}}});
    let mut expect = Vec::new();
    for &direction in directions {
        let key = if direction == "ingress" { "from" } else { "to" };
        let whole = |action, peer| json!({"action": action, key: [peer]});
        let part = |action, peer| json!({"action": action, key: [peer], "protocols": ports});
        let rules = [actions.map(|it| whole(it, &y)), actions.map(|it| part(it, &za))].concat();
        spec[direction] = [rules, vec![part("Accept", &zb), whole("Deny", &zb)]].concat().into();
        let way = |peer| if direction == "ingress" { format!("{peer} > x") } else { format!("x > {peer}") };
        expect.extend([format!("deny {}", way("z/b")), format!("allow {} {on}", way("z/b"))]);
        if actions[0] == "Deny" {
            expect.extend([format!("deny {}", way("y")), format!("deny {} {on}", way("z/a"))]);
        }
    }
    let case = format!("{tier} {directions:?} with {} first", actions[0]);
    Case { case, policies: vec![spec], expect, ..Case::default() }
}

/// `$x/a-4` stands for the IPv4 address of `x/a`, and so on.
fn read(world: &World, table: &str) -> Result<Vec<Case>> {
    let mut table = table.to_owned();
    for member in &Grid::of(world)?.members {
        for (address, family) in member.addresses.iter().zip([4, 6]) {
            table = table.replace(&format!("${}-{family}", member.name), &address.to_string());
        }
    }
    Ok(serde_saphyr::from_str_with_options(&table, serde_saphyr::options! { strict_booleans: true })?)
}

/// Each case changes the policies of the one before in place, and deletes those that are left over.
fn play(world: &World, cases: Vec<Case>) -> Result<()> {
    let (grid, count) = (Grid::of(world)?, cases.len());
    let (mut applied, mut labelled) = (Vec::<Value>::new(), Labels::new());
    let last = Case { case: "all policies are deleted".into(), ..Case::default() };
    for Case { case, policies, labels, expect } in cases.into_iter().chain([last]) {
        let policies: Vec<Value> = (policies.into_iter().enumerate())
            .map(|(place, mut spec)| {
                let namespace = spec.as_object_mut().and_then(|spec| spec.remove("in"));
                policy(namespace.as_ref().and_then(Value::as_str), &format!("case-{place}"), spec)
            })
            .collect();
        if policies != applied && !policies.is_empty() {
            world.cluster.apply(&policies).with_context(|| case.clone())?;
        }
        applied.retain(|old| policies.iter().all(|new| new["metadata"] != old["metadata"]));
        if !applied.is_empty() {
            world.cluster.kubectl_on(&applied, &["delete", "--wait=false"])?;
        }
        if labels != labelled {
            grid.relabel(world, &labels)?;
        }
        (applied, labelled) = (policies, labels);
        grid.expect(&expect).context(case)?;
    }
    eprint!("({count} cases) ");
    Ok(())
}
