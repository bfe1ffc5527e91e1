//! Links as a graph, in Mermaid's language or Graphviz's.

use std::collections::BTreeMap;
use std::fmt::Write;

use podwire_diagnose::reach::{Change, Term};
use podwire_model::{Name, Printable};

use super::words::{self, Link, Links};

/// The terms, each with a number for its identifier, so that no one's text becomes syntax.
struct Graph<'a> {
    numbers: BTreeMap<&'a Term<'a>, usize>,
    /// Numbers and labels, by the namespace whose box they are drawn in.
    boxes: BTreeMap<Option<&'a Name>, Vec<(usize, String)>>,
}

impl<'a> Graph<'a> {
    fn of(links: &'a Links) -> Graph<'a> {
        let mut graph = Graph { numbers: BTreeMap::new(), boxes: BTreeMap::new() };
        for term in links.shown.iter().flat_map(|link| [&link.from, &link.to]) {
            let number = graph.numbers.len();
            if *graph.numbers.entry(term).or_insert(number) == number {
                let namespace = namespace_of(term);
                let label = links.name_in(term, namespace.or(links.only_namespace));
                graph.boxes.entry(namespace).or_default().push((number, label));
            }
        }
        graph
    }
}

fn namespace_of<'a>(term: &Term<'a>) -> Option<&'a Name> {
    match *term.whole() {
        Term::Namespace(namespace) => Some(namespace),
        Term::Workload(workload) => Some(&workload.namespace),
        _ => None,
    }
}

fn label(link: &Link) -> String {
    let verb = match link.change {
        Some(Change::Opened) => "opens ",
        Some(Change::Closed) => "closes ",
        None => "",
    };
    format!("{verb}{}", words::ports(link.ports))
}

pub fn mermaid(links: &Links) -> String {
    // Mermaid reads HTML and Markdown inside quotes too.
    let quoted = |text: &str| {
        let plain = |c: char| c.is_ascii_alphanumeric() || " ,./-".contains(c);
        let escaped = |c: char| if plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) };
        format!("\"{}\"", Printable(text).to_string().chars().map(escaped).collect::<String>())
    };
    let (graph, mut text) = (Graph::of(links), String::from("flowchart LR\n"));
    for (index, (namespace, members)) in graph.boxes.iter().enumerate() {
        let indent = if namespace.is_some() { "    " } else { "  " };
        text.extend(namespace.map(|name| format!("  subgraph ns{index}[{}]\n", quoted(name))));
        text.extend(members.iter().map(|(number, name)| format!("{indent}n{number}[{}]\n", quoted(name))));
        text.extend(namespace.map(|_| "  end\n"));
    }
    for link in &links.shown {
        let arrow = match link.change {
            Some(Change::Opened) => "==>",
            Some(Change::Closed) => "-.->",
            None => "-->",
        };
        let (from, to) = (graph.numbers[&link.from], graph.numbers[&link.to]);
        let _ = writeln!(text, "  n{from} {arrow}|{}| n{to}", quoted(&label(link)));
    }
    text
}

pub fn dot(links: &Links) -> String {
    let quoted = |text: &str| {
        format!(
            "\"{}\"",
            Printable(text).to_string().replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;")
        )
    };
    let (graph, mut text) =
        (Graph::of(links), String::from("digraph reach {\n  rankdir=LR\n  node [shape=box]\n"));
    for (index, (namespace, members)) in graph.boxes.iter().enumerate() {
        let indent = if namespace.is_some() { "    " } else { "  " };
        text.extend(
            namespace.map(|name| format!("  subgraph cluster_{index} {{\n    label={}\n", quoted(name))),
        );
        text.extend(
            members.iter().map(|(number, name)| format!("{indent}n{number} [label={}]\n", quoted(name))),
        );
        text.extend(namespace.map(|_| "  }\n"));
    }
    for link in &links.shown {
        let style = match link.change {
            Some(Change::Opened) => " color=darkgreen penwidth=2",
            Some(Change::Closed) => " color=red style=dashed",
            None => "",
        };
        let (from, to) = (graph.numbers[&link.from], graph.numbers[&link.to]);
        let _ = writeln!(text, "  n{from} -> n{to} [label={}{style}]", quoted(&label(link)));
    }
    text + "}\n"
}
