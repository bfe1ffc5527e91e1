//! Holds the records against the rules' counters, which miss nothing, and keeps the metrics.

use podwire_model::Family;
use podwire_model::flow::{Sighting, Verdict};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family;
use prometheus_client::registry::Registry;

type ByReason = family::Family<[(&'static str, &'static str); 1], Counter>;

pub(super) struct Tally {
    accounts: Vec<Account>,
    lost: Counter,
}

struct Account {
    sighting: Sighting,
    metric: Counter,
    /// The last of each family's counter.
    readings: [u64; 2],
    /// Counted, less those recorded or told as lost. Negative for records that are ahead of the reading.
    owed: i64,
}

impl Tally {
    pub fn new(registry: &mut Registry) -> Tally {
        let (dropped, audited) = (ByReason::default(), ByReason::default());
        let (opened, lost) = (Counter::default(), Counter::default());
        registry.register("podwire_dropped_packets", "Packets dropped or refused", dropped.clone());
        registry.register(
            "podwire_audited_packets",
            "Packets that only audit mode let pass",
            audited.clone(),
        );
        registry.register("podwire_opened_connections", "Connections of pods", opened.clone());
        registry.register(
            "podwire_lost_flow_records",
            "Of those three, the ones without a record",
            lost.clone(),
        );
        let account = |sighting: Sighting| {
            let by_reason =
                |family: &ByReason| family.get_or_create(&[("reason", sighting.reason())]).clone();
            let metric = match sighting.verdict() {
                Verdict::Opened => opened.clone(),
                Verdict::Audited => by_reason(&audited),
                Verdict::Dropped | Verdict::Refused => by_reason(&dropped),
            };
            Account { sighting, metric, readings: [0; 2], owed: 0 }
        };
        Tally { accounts: Sighting::counted().map(account).collect(), lost }
    }

    /// What was counted before now is an earlier agent's.
    pub fn begin(&mut self, mut read: impl FnMut(Family, Sighting) -> Option<u64>) {
        for account in &mut self.accounts {
            account.readings = Family::BOTH.map(|family| read(family, account.sighting).unwrap_or(0));
        }
    }

    pub fn record(&mut self, sighting: Sighting, count: u64) {
        if let Some(account) = self.accounts.iter_mut().find(|account| account.sighting == sighting) {
            account.owed -= count as i64;
        }
    }

    /// Says what is still missing of the last reading, whose reports have had time to arrive.
    pub fn write_off(&mut self) -> Vec<(Sighting, u64)> {
        let missing = self.accounts.iter_mut().filter(|account| account.owed > 0);
        let losses: Vec<_> =
            missing.map(|account| (account.sighting, std::mem::take(&mut account.owed) as u64)).collect();
        self.lost.inc_by(losses.iter().map(|(_, count)| count).sum());
        losses
    }

    /// Says whether any counter has moved.
    pub fn take_reading(&mut self, mut read: impl FnMut(Family, Sighting) -> Option<u64>) -> bool {
        let mut moved = false;
        for account in &mut self.accounts {
            let mut counted = 0;
            for (family, last) in Family::BOTH.into_iter().zip(&mut account.readings) {
                let reading = read(family, account.sighting).unwrap_or(*last);
                counted += reading.checked_sub(std::mem::replace(last, reading)).unwrap_or(reading);
            }
            account.metric.inc_by(counted);
            // Records that no reading ever catches up with were counted by a rule that is gone.
            account.owed = if counted == 0 { 0 } else { account.owed + counted as i64 };
            moved |= counted > 0;
        }
        moved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_reports_and_restarted_counters_are_no_loss() {
        const KIND: Sighting = Sighting::NoService;
        let at = |count| {
            move |family, sighting| Some(if (family, sighting) == (Family::V6, KIND) { count } else { 0 })
        };
        let mut tally = Tally::new(&mut Registry::default());
        tally.begin(at(1000));
        tally.record(KIND, 3);
        assert!(tally.take_reading(at(1010)));
        tally.record(KIND, 2);
        assert_eq!(tally.write_off(), [(KIND, 5)]);

        tally.record(KIND, 4);
        assert!(tally.take_reading(at(1)));
        assert_eq!(tally.write_off(), []);
        assert!(!tally.take_reading(at(1)));
        assert!(tally.take_reading(at(3)));
        assert_eq!(tally.write_off(), [(KIND, 2)]);
    }
}
