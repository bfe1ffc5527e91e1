//! A benchmark's figures, held against their targets.

use std::fmt::Display;
use std::fs;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::Setup;

/// A figure that could not be measured is NaN, and neither meets its target nor misses it.
#[derive(Default)]
pub struct Scorecard {
    figures: Vec<Figure>,
    leads: Vec<Value>,
}

struct Figure {
    what: String,
    value: f64,
    target: Target,
}

#[derive(Clone, Copy)]
enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Figure {
    fn is_missed(&self) -> bool {
        match self.target {
            Target::AtLeast(least) => self.value < least,
            Target::AtMost(most) => self.value > most,
        }
    }

    fn verdict(&self) -> &'static str {
        match self.is_missed() {
            true => "MISSED",
            false if self.value.is_nan() => "unknown",
            false => "met",
        }
    }

    fn target(&self) -> String {
        match self.target {
            Target::AtLeast(least) => format!("at least {least}"),
            Target::AtMost(most) => format!("at most {most}"),
        }
    }
}

impl Scorecard {
    pub fn at_least(&mut self, what: impl Display, value: f64, least: f64) {
        self.figures.push(Figure { what: what.to_string(), value, target: Target::AtLeast(least) });
    }

    pub fn at_most(&mut self, what: impl Display, value: f64, most: f64) {
        self.figures.push(Figure { what: what.to_string(), value, target: Target::AtMost(most) });
    }

    /// A bar of the chart: podwire does `what` so many `times` as well as `peer`.
    pub fn chart(&mut self, what: impl Display, peer: &str, times: f64) {
        self.leads.push(json!({ "what": what.to_string(), "peer": peer, "times": times }));
    }

    /// Prints the verdicts and saves the results. Fails if a target is missed.
    #[allow(clippy::print_stdout)]
    pub fn finish(self, setup: &Setup) -> Result<ExitCode> {
        println!();
        for figure in &self.figures {
            println!("{:8}{}: {:.3} ({})", figure.verdict(), figure.what, figure.value, figure.target());
        }
        if let Some(path) = &setup.results {
            let figures = self.figures.iter().map(
                |it| json!({ "what": it.what, "value": it.value, "target": it.target(), "verdict": it.verdict() }),
            );
            let results = json!({ "figures": figures.collect::<Vec<_>>(), "chart": self.leads });
            fs::write(path, format!("{results:#}\n"))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(if self.figures.iter().any(Figure::is_missed) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}
