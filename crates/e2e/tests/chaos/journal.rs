//! What was done, what harm was seen, and whether anything excuses it.

use std::fmt::Display;
use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

/// Rules that are back stop an open connection within this time.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Harm {
    /// Something forbidden got through.
    Leak,
    /// An allowed question got no answer.
    Failure,
    /// The same, on a connection that should outlast even the loss of the rules.
    Break,
}

pub struct Incident {
    pub harm: Harm,
    /// Any of them may be to blame.
    pub nodes: Vec<String>,
    pub span: Range<Instant>,
    pub what: String,
}

/// A time in which a node is known to lack its rules.
#[derive(Clone)]
pub struct Window {
    pub node: String,
    pub span: Range<Instant>,
    pub excuses: &'static [Harm],
}

impl Window {
    pub fn covers(&self, incident: &Incident) -> bool {
        let overlaps = incident.span.end >= self.span.start && incident.span.start <= self.span.end + GRACE;
        overlaps && self.excuses.contains(&incident.harm) && incident.nodes.contains(&self.node)
    }
}

#[derive(Default)]
pub struct Journal {
    timeline: Mutex<Vec<String>>,
    incidents: Mutex<Vec<Incident>>,
}

impl Journal {
    pub fn note(&self, what: impl Display) {
        let line = format!("{} {what}", clock(Instant::now()));
        eprintln!("{line}");
        self.timeline.lock().push(line);
    }

    pub fn timeline(&self) -> String {
        self.timeline.lock().join("\n")
    }

    /// It happened at some time between `since` and now.
    pub fn report(&self, harm: Harm, nodes: &[String], since: Instant, what: String) {
        self.incidents.lock().push(Incident { harm, nodes: nodes.into(), span: since..Instant::now(), what });
    }

    /// Takes all incidents so far, each of which must lie in one of the windows.
    pub fn judge(&self, windows: &[Window]) -> Result<Vec<Incident>> {
        for window in windows {
            std::thread::sleep((window.span.end + 2 * GRACE).saturating_duration_since(Instant::now()));
        }
        let incidents = std::mem::take(&mut *self.incidents.lock());
        let unexcused = incidents.iter().filter(|it| !windows.iter().any(|window| window.covers(it)));
        let lines: Vec<_> = unexcused
            .map(|it| {
                format!("{} to {} {:?}: {}", clock(it.span.start), clock(it.span.end), it.harm, it.what)
            })
            .collect();
        ensure!(lines.is_empty(), "{} incidents:\n{}", lines.len(), lines[..lines.len().min(40)].join("\n"));
        Ok(incidents)
    }
}

/// In UTC, as the logs have it.
fn clock(when: Instant) -> String {
    let time =
        (SystemTime::now() - when.elapsed()).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let seconds = time.as_secs();
    format!(
        "{:02}:{:02}:{:02}.{:03}",
        seconds / 3600 % 24,
        seconds / 60 % 60,
        seconds % 60,
        time.subsec_millis()
    )
}
