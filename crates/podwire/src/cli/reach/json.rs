//! An object for each pair of ends. A large cluster has millions, so they are written as they come.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::Result;
use podwire_diagnose::reach::{Change, End, EndSet, Reach, Workload};
use podwire_model::ports::PortSet;

use crate::cli::page;

const BYTES_AT_ONCE: usize = 1 << 16;

pub fn print(reach: &Reach) -> Result<()> {
    let (mut text, mut separator) = (String::from("["), "\n");
    for row in &reach.rows {
        let change = match row.change {
            Some(Change::Opened) => r#""change": "opened", "#,
            Some(Change::Closed) => r#""change": "closed", "#,
            None => "",
        };
        let (ports, servers) = (ports(&row.ports)?, names(reach, &row.to)?);
        for from in names(reach, &row.from)? {
            // In a comparison, what changes between a workload's own pods is a difference too.
            for to in servers.iter().filter(|&to| *to != from || row.change.is_some()) {
                write!(text, r#"{separator}  {{{change}"from": {from}, "to": {to}, "ports": {ports}}}"#)?;
                separator = ",\n";
            }
            if text.len() > BYTES_AT_ONCE {
                page::print(&std::mem::take(&mut text))?;
            }
        }
    }
    page::print(&(text + if separator == "\n" { "]\n" } else { "\n]\n" }))
}

/// As JSON strings.
fn names(reach: &Reach, set: &EndSet) -> Result<Vec<String>> {
    let named = set.iter().filter_map(|at| match &reach.ends[at] {
        End::Workload(Workload { namespace, name, kind }) => Some(format!("{namespace}/{name}[{kind}]")),
        End::Dns => Some(format!("{}[DNS]", reach.dns_address)),
        End::Node(name) => Some(format!("{name}[Node]")),
        End::Domain(pattern) => Some(format!("{}[Domain]", pattern.as_str())),
        End::Outside(_) => None,
    });
    let spans = reach.spans(set).into_iter().map(|span| span.to_string());
    named.chain(spans).map(|name| Ok(page::json(&name)?.trim_end().into())).collect()
}

fn ports(set: &PortSet) -> Result<String> {
    let mut by_protocol: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for range in set.ranges() {
        by_protocol.entry(range.protocol).or_default().push([range.first, range.last]);
    }
    Ok(serde_json::to_string(&by_protocol)?)
}
