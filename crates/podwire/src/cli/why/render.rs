//! A report for people: the path a step per line, the verdict, and the fix.

use clap::builder::styling::Style;
use podwire_diagnose::why::{Report, Status, Step, Verdict};

use crate::cli::fix;
use crate::cli::page::{BAD, DOUBTFUL, FAINT, GOOD, PLAIN, Page, STRONG, Text, some_of, wrap};

/// Lines of one layer that differ only in their backends.
const MOST_ALIKE: usize = 3;
/// Where the texts begin: past the mark and the longest layer.
const MARGIN: usize = 20;

pub fn render(report: &Report) -> String {
    // Only a terminal is wrapped for; elsewhere a step stays on one line, for grep.
    let columns = console::Term::stdout().size_checked().map(|(_, columns)| usize::from(columns));
    let mut path = Path { lines: Vec::new(), room: columns.map_or(usize::MAX, |it| it.max(60) - MARGIN) };
    for alike in report.steps.chunk_by(|a, b| (a.layer, a.status) == (b.layer, b.status)) {
        alike.iter().take(MOST_ALIKE).for_each(|step| path.step(step));
        if let Some(more @ 1..) = alike.len().checked_sub(MOST_ALIKE) {
            path.write(
                Text::plain(" ".repeat(MARGIN)),
                "",
                FAINT,
                &format!("and {more} more like it; -o json has them all"),
            );
        }
    }
    path.marked(report.probe.status, "probe", &report.probe.text);

    let mut page = Page::for_stdout();
    page.say(Text::new(STRONG, format_args!("{} → {}", report.from, report.to)));
    page.lines(&path.lines);
    let mut end = vec![vec![conclusion(report)]];
    let warnings = report.steps.iter().filter(|step| step.status == Status::Warning);
    if let Some(fix) = report.fix.iter().chain(warnings.filter_map(|step| step.fix.as_ref())).next() {
        let label = if report.fix.is_some() { "fix: " } else { "advice: " };
        end.push(vec![Text::new(STRONG, label), Text::plain(&fix.summary)]);
        end.extend(fix::lines(fix).iter().map(|line| vec![Text::plain("  "), Text::new(GOOD, line)]));
    }
    page.lines(&end);
    page.text().into()
}

struct Path {
    lines: Vec<Vec<Text>>,
    /// For a text, on one line.
    room: usize,
}

impl Path {
    fn step(&mut self, step: &Step) {
        let is_named = step.backends.iter().take(3).all(|backend| step.text.contains(&format!("/{backend}")));
        let which = if is_named { String::new() } else { format!("{}: ", some_of(&step.backends)) };
        self.marked(step.status, &step.layer.to_string(), &format!("{which}{}", step.text));
        let margin = || Text::plain(" ".repeat(MARGIN));
        step.origin.iter().for_each(|origin| self.write(margin(), "--> ", FAINT, origin));
        step.evidence.iter().for_each(|evidence| self.write(margin(), " | ", PLAIN, evidence));
    }

    fn marked(&mut self, status: Status, layer: &str, text: &str) {
        let (mark, colour, style) = match status {
            Status::Ok => ('✓', GOOD, PLAIN),
            Status::Unchecked => ('?', DOUBTFUL, FAINT),
            Status::Warning => ('!', DOUBTFUL, PLAIN),
            Status::Broken => ('✗', BAD, STRONG),
        };
        self.write(
            Text::new(colour, format_args!("  {mark} {layer:width$}", width = MARGIN - 4)),
            "",
            style,
            text,
        );
    }

    fn write(&mut self, mut margin: Text, gutter: &str, style: Style, text: &str) {
        for (at, piece) in wrap(text, self.room - gutter.len()).iter().enumerate() {
            let margin = std::mem::replace(&mut margin, Text::plain(" ".repeat(MARGIN)));
            let gutter = if at == 0 { gutter.into() } else { " ".repeat(gutter.len()) };
            self.lines.push(vec![margin, Text::new(FAINT, gutter), Text::new(style, piece)]);
        }
    }
}

fn conclusion(report: &Report) -> Text {
    let layer = report.layer.map(|layer| layer.to_string()).unwrap_or_default();
    let failing = report.backends.iter().filter(|backend| backend.verdict == Verdict::Blocked);
    let failing: Vec<_> = failing.map(|backend| &backend.name).collect();
    let unchecked = report.steps.iter().any(|step| step.status == Status::Unchecked);
    let (style, text) = match (report.verdict, report.probe.status) {
        (Verdict::Ok, Status::Unchecked) => {
            (GOOD, "ok: nothing that could be checked stands in its way".into())
        }
        (Verdict::Ok, _) if unchecked => {
            (GOOD, "ok: the probe got through; the steps marked ? were not checked".into())
        }
        (Verdict::Ok, _) => (GOOD, "ok: the connection works".into()),
        (Verdict::Blocked, _) => (BAD, format!("blocked at {layer}")),
        (Verdict::Partial, _) if failing.is_empty() => {
            (BAD, format!("partial: blocked at {layer} for a share of the requests"))
        }
        (Verdict::Partial, _) => {
            let (count, all) = (failing.len(), report.backends.len());
            (BAD, format!("partial: blocked at {layer} for {count} of {all} backends: {}", some_of(&failing)))
        }
        (Verdict::Unknown, _) => (
            DOUBTFUL,
            format!("unknown: no fault was found; {}", report.cause.as_deref().unwrap_or_default()),
        ),
    };
    Text::new(style.bold(), text)
}
