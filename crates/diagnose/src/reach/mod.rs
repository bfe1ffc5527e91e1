//! Who can talk to whom.
//!
//! Every pair of [`End`]s is put to the compiled gates, and pairs with the same answer are folded into rows.

mod ends;
mod fold;
mod gates;
mod matrix;
mod notes;
mod overlay;
mod ranges;
mod stand_ins;
mod terms;

use std::net::IpAddr;

use podwire_model::facts::Facts;
use podwire_model::policy::Direction;
use podwire_model::ports::PortSet;

pub use self::ends::{End, Workload};
pub use self::fold::EndSet;
use self::gates::{PortSets, Ports};
use self::matrix::Matrix;
pub use self::notes::caveats;
pub use self::overlay::apply_on_top;
pub use self::terms::Term;

#[derive(Debug, Default, Clone, Copy)]
pub struct Options {
    pub grouping: Grouping,
    /// Disregard audit mode, and `policy.enabled=false`.
    pub as_enforced: bool,
}

/// Which pods make one workload.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Grouping {
    /// Those of a Deployment or CronJob, so that a rollout changes no name.
    #[default]
    Topmost,
    /// Those of one controller, such as a ReplicaSet.
    Controller,
}

/// Picks the workloads of which at least one must be in a connection.
pub type Focus<'a> = &'a dyn Fn(&Workload) -> bool;

#[derive(Debug)]
pub struct Reach {
    /// Sorted, so the workloads come first.
    pub ends: Vec<End>,
    /// In a comparison, one pair may be in a row of each [`Change`]. Otherwise it is in one row at most.
    pub rows: Vec<Row>,
    /// Where [`End::Dns`] is.
    pub dns_address: IpAddr,
    /// For each of [`Direction::BOTH`], the workloads that no policy selects. Empty in a comparison.
    unselected: [EndSet; 2],
}

/// Each of `from` may connect to each of `to`. A workload at both ends stands for two of its pods.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Row {
    pub change: Option<Change>,
    pub from: EndSet,
    pub to: EndSet,
    pub ports: PortSet,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Opened,
    Closed,
}

impl Reach {
    pub fn of(facts: Facts, options: Options, focus: Focus) -> Reach {
        let ends = ends::of(&[&facts], options.grouping);
        let (mut matrix, mut sets) = (Matrix::new(facts, options, &ends), PortSets::default());
        let folded = fold::fold(&ends, focus, |client, server| {
            if matrix.name_adds_nothing(&mut sets, client, server) {
                return Ports::NONE;
            }
            matrix.ports(&mut sets, client, server)
        });
        let unselected = Direction::BOTH.map(|direction| matrix.unselected(direction));
        Reach { rows: rows(folded, &sets, None), dns_address: matrix.dns_address(), unselected, ends }
    }

    /// What is open in only one of the two.
    pub fn compare(before: Facts, after: Facts, options: Options, focus: Focus) -> Reach {
        let ends = ends::of(&[&before, &after], options.grouping);
        let (mut before, mut after) =
            (Matrix::new(before, options, &ends), Matrix::new(after, options, &ends));
        let mut sets = PortSets::default();
        let mut only_in = |this: &mut Matrix, other: &mut Matrix, change| {
            let folded = fold::fold(&ends, focus, |client, server| {
                let sets = &mut sets;
                if this.name_adds_nothing(sets, client, server)
                    && other.name_adds_nothing(sets, client, server)
                {
                    return Ports::NONE;
                }
                match this.ports(sets, client, server) {
                    Ports::NONE => Ports::NONE,
                    open => {
                        let also_open = other.ports(sets, client, server);
                        sets.without(open, also_open)
                    }
                }
            });
            rows(folded, &sets, Some(change))
        };
        let opened = only_in(&mut after, &mut before, Change::Opened);
        let closed = only_in(&mut before, &mut after, Change::Closed);
        Reach {
            rows: [opened, closed].concat(),
            dns_address: after.dns_address(),
            unselected: Default::default(),
            ends,
        }
    }

    pub fn workloads(&self) -> impl Iterator<Item = &Workload> {
        self.ends.iter().map_while(End::workload)
    }
}

fn rows(folded: Vec<(EndSet, EndSet, Ports)>, sets: &PortSets, change: Option<Change>) -> Vec<Row> {
    folded.into_iter().map(|(from, to, ports)| Row { change, from, to, ports: sets[ports].clone() }).collect()
}
