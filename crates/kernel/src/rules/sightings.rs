//! The chains that count a packet, report it to `podwire flows`, and then drop it or let it go on.

use podwire_model::flow::{LOG_GROUP, REPORTS_PER_SECOND, Sighting};
use podwire_model::{Family, Protocol};

use crate::nft::{Chain, Rule};

pub(super) fn chains(family: Family) -> impl Iterator<Item = (&'static str, Chain)> {
    Sighting::ALL.into_iter().map(move |sighting| chain(family, sighting))
}

pub(super) fn chain(family: Family, sighting: Sighting) -> (&'static str, Chain) {
    let rule = || Rule::new(family);
    let mut rules = vec![rule().counter(), rule().limit(REPORTS_PER_SECOND).log(LOG_GROUP, sighting.label())];
    if sighting.refuses() {
        // A reset, because the kernel rations ICMP errors and a client would wait for its turn.
        rules.extend([rule().protocol(Protocol::Tcp).reject_with_reset(), rule().reject()]);
    } else if !sighting.passes() {
        rules.push(rule().drop());
    }
    (sighting.label(), Chain::regular(rules))
}

impl Rule {
    /// A packet that passes goes on after the last jump.
    pub(super) fn report(self, sighting: Sighting) -> Rule {
        self.goto(sighting.label())
    }
}
