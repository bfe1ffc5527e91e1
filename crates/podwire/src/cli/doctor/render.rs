//! The report for people: each layer's state, each root cause, and what could not be checked.

use std::collections::HashMap;

use clap::builder::styling::{AnsiColor, Style};
use podwire_diagnose::doctor::{Finding, LayerReport, Report, Severity, State, Unchecked, Verdict};

use crate::cli::fix;
use crate::cli::page::{BAD, DOUBTFUL, FAINT, GOOD, PLAIN, Page, STRONG, Text, counted, some_of};

/// Of one kind and severity. JSON has them all.
const MOST_FINDINGS: usize = 10;
const GUTTER: Style = AnsiColor::Blue.on_default().bold();

pub fn report(mut page: Page, report: &Report, place: &str) -> Page {
    page.rows(&report.layers.iter().map(|layer| layer_row(layer, report)).collect::<Vec<_>>());
    for alike in report.findings.chunk_by(|a, b| (a.id, a.layer, a.severity) == (b.id, b.layer, b.severity)) {
        alike.iter().take(MOST_FINDINGS).for_each(|finding| page.lines(&lines(finding)));
        if let Some(next) = alike.get(MOST_FINDINGS) {
            let more = alike.len() - MOST_FINDINGS;
            page.say(Text::new(
                FAINT,
                format!("... and {more} more of {}; -o json lists them all", next.id.id()),
            ));
        }
    }
    page.lines(&report.unchecked.iter().flat_map(gap_lines).collect::<Vec<_>>());
    page.say(summary(report, place));
    page
}

/// "2 errors and 1 warning".
fn tally<'a>(findings: impl Iterator<Item = &'a Finding>) -> String {
    let mut counts = HashMap::new();
    findings.for_each(|finding| *counts.entry(finding.severity).or_insert(0) += 1);
    let each = [(Severity::Error, "error"), (Severity::Warning, "warning")].into_iter();
    each.filter_map(|(severity, noun)| Some(counted(*counts.get(&severity)?, noun)))
        .collect::<Vec<_>>()
        .join(" and ")
}

fn layer_row(layer: &LayerReport, report: &Report) -> Vec<Text> {
    let found = || tally(report.findings.iter().filter(|finding| finding.layer == layer.layer));
    let state = match layer.state {
        State::Ok => Text::new(GOOD, "ok"),
        State::Error => Text::new(BAD, found()),
        State::Warning => Text::new(DOUBTFUL, found()),
        State::Affected => Text::new(BAD, "affected"),
        State::Partial => Text::new(DOUBTFUL, "partly checked"),
        State::Unchecked => Text::new(DOUBTFUL, "not checked"),
    };
    vec![Text::new(STRONG, layer.layer.name()), state, Text::new(FAINT, layer.checked.join(", "))]
}

fn lines(finding: &Finding) -> Vec<Vec<Text>> {
    let (style, word) =
        if finding.severity == Severity::Error { (BAD, "error") } else { (DOUBTFUL, "warning") };
    let gutter = |mark: &str, text: &str| vec![Text::new(GUTTER, mark), Text::plain(text)];
    let note = |label: &str, text: String| {
        vec![Text::new(GUTTER, "   = "), Text::new(STRONG, label), Text::plain(text)]
    };
    let heading = format!("{word}[{}/{}]", finding.layer.name(), finding.id.id());
    let mut lines =
        vec![vec![Text::new(style.bold(), heading), Text::new(STRONG, format!(": {}", finding.cause))]];
    lines.extend((!finding.objects.is_empty()).then(|| gutter("  --> ", &objects(&finding.objects))));
    lines.extend(finding.evidence.iter().map(|line| gutter("   | ", line)));
    lines.extend(
        finding
            .effects
            .iter()
            .map(|effect| note("so", format!(" {}: {}", effect.what, some_of(names(&effect.objects))))),
    );
    lines.push(note("fix", format!(": {}", finding.fix.summary)));
    lines.extend(
        fix::lines(&finding.fix).iter().map(|line| vec![Text::new(PLAIN, "       "), Text::new(GOOD, line)]),
    );
    lines
}

fn names(objects: &[String]) -> Vec<&str> {
    objects.iter().map(|object| object.split_once(' ').map_or(object.as_str(), |(_, name)| name)).collect()
}

/// "Node a, b; Pod c".
fn objects(objects: &[String]) -> String {
    let kind = |object: &String| object.split(' ').next().unwrap_or_default().to_owned();
    let kinds = objects.chunk_by(|a, b| kind(a) == kind(b));
    kinds.map(|alike| format!("{} {}", kind(&alike[0]), some_of(names(alike)))).collect::<Vec<_>>().join("; ")
}

fn gap_lines(gap: &Unchecked) -> [Vec<Text>; 2] {
    let on =
        if gap.objects.is_empty() { String::new() } else { format!(", on {}", some_of(names(&gap.objects))) };
    [
        vec![Text::new(DOUBTFUL.bold(), "not checked"), Text::plain(format!(": {}{on}", gap.what))],
        vec![Text::new(GUTTER, "   | "), Text::plain(&gap.why)],
    ]
}

fn summary(report: &Report, place: &str) -> Text {
    let (found, whole) = (tally(report.findings.iter()), report.unchecked.is_empty());
    let rest = if whole { "" } else { ", as far as could be checked" };
    match (report.verdict, report.findings.len()) {
        (Verdict::Unknown, _) => Text::new(BAD, format!("Nothing could be checked {place}.")),
        (_, 0) if whole => Text::new(GOOD, format!("All is well {place}.")),
        (_, 0) => Text::new(DOUBTFUL, format!("No fault {place}{rest}.")),
        (Verdict::Ok, _) => Text::new(DOUBTFUL, format!("No error but {found} {place}{rest}.")),
        (Verdict::Faulty, 1) => Text::new(BAD, format!("{found} {place}{rest}.")),
        (Verdict::Faulty, _) => Text::new(
            BAD,
            format!("{found} {place}{rest}. Start with the first error: later ones may go with it."),
        ),
    }
}
