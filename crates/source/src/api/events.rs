//! Events, mostly warnings on objects that were refused.

use std::time::Duration;

use parking_lot::Mutex;
use podwire_model::addr::stable_hash;
use podwire_model::{ObjectRef, Printable, Problem};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::Api;
use super::error::{Error, Result, Rule};
use super::request::escaped;
use super::rule::rule_of;

/// After a burst, one Event is written per interval.
const BURST: u32 = 20;
const INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const MAX_MESSAGE_BYTES: usize = 1024;
/// Leaves room for the suffix within a name's 253 bytes.
const MAX_STEM_BYTES: usize = 200;

struct Note<'a> {
    severity: &'static str,
    reason: &'a str,
    /// Tells it from other Events of that reason.
    cause: &'a str,
    message: String,
}

impl Api {
    /// Writes the problem as an Event, unless another node has. May wait up to a minute for its turn.
    pub async fn report(&self, problem: &Problem, reporting_node: &str) -> Result<()> {
        let Problem { object, reason, cause, fix } = problem;
        let message = format!("{}; {}", Printable(cause), Printable(fix));
        self.event(object, Note { severity: "Warning", reason, cause, message }, reporting_node).await
    }

    /// The same for something that went well.
    pub async fn inform(
        &self,
        object: &ObjectRef,
        reason: &str,
        message: &str,
        reporter: &str,
    ) -> Result<()> {
        let note =
            Note { severity: "Normal", reason, cause: message, message: Printable(message).to_string() };
        self.event(object, note, reporter).await
    }

    async fn event(&self, object: &ObjectRef, note: Note<'_>, reporter: &str) -> Result<()> {
        sleep(self.event_rate.wait(Instant::now()).ok_or(Error::TooManyEvents)?).await;
        let Note { severity, reason, cause, message } = note;
        let uid = self.seen.uid(object);
        // Every node derives the same name, so a thousand nodes make one Event.
        let identity = format!("{object} {} {reason} {cause}", uid.as_deref().unwrap_or_default());
        let stem = prefix(&object.name.name, MAX_STEM_BYTES).trim_end_matches(['.', '-']);
        let namespace = if object.name.namespace.is_empty() { "default" } else { &object.name.namespace };
        let now = jiff::Timestamp::now().to_string();
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": format!("{stem}.{:016x}", stable_hash(identity.as_bytes()))},
            "involvedObject": {
                "apiVersion": rule_of("list", object).api_version(),
                "kind": object.kind,
                "namespace": object.name.namespace,
                "name": object.name.name,
                "uid": uid,
            },
            "type": severity,
            "reason": reason,
            "message": prefix(&message, MAX_MESSAGE_BYTES),
            "source": {"component": "podwire", "host": reporter},
            "reportingComponent": "podwire",
            "reportingInstance": reporter,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let rule = Rule { verb: "create", group: "", resource: "events" };
        match self.write(rule, &format!("/api/v1/namespaces/{}/events", escaped(namespace)), &event).await {
            Err(error) if error.code() == Some(409) => Ok(()),
            outcome => outcome,
        }
    }
}

fn prefix(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// Holds when the Events so far would be done, had each taken a whole interval.
#[derive(Default)]
pub struct Rate(Mutex<Option<Instant>>);

impl Rate {
    /// Takes a turn and says how far off it is, unless that is too far.
    fn wait(&self, now: Instant) -> Option<Duration> {
        let mut busy_until = self.0.lock();
        let done = busy_until.map_or(now, |until| until.max(now)) + INTERVAL;
        let wait = (done - now).saturating_sub(INTERVAL * BURST);
        (wait <= LONGEST_WAIT).then(|| {
            *busy_until = Some(done);
            wait
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_then_events_queue_then_they_are_dropped() {
        let (rate, now) = (Rate::default(), Instant::now());
        let waits: Vec<Duration> = (0..1000).filter_map(|_| rate.wait(now)).collect();
        assert_eq!(waits[..20], [Duration::ZERO; 20]);
        assert_eq!(waits[20..22], [INTERVAL, INTERVAL * 2]);
        assert_eq!(waits.last(), Some(&LONGEST_WAIT));
        assert_eq!(rate.wait(now + LONGEST_WAIT * 2), Some(Duration::ZERO));
    }
}
