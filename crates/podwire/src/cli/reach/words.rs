//! Rows as the links that a table or a picture shows.

use std::collections::BTreeSet;

use podwire_diagnose::reach::{Change, End, Reach, Term, Workload};
use podwire_model::Name;
use podwire_model::policy::Direction;
use podwire_model::ports::PortSet;

pub struct Links<'a> {
    reach: &'a Reach,
    /// Sorted.
    pub shown: Vec<Link<'a>>,
    pub total: usize,
    /// Left out of names, where all workloads are in one.
    pub only_namespace: Option<&'a Name>,
    /// Names that workloads of two kinds have.
    shared: BTreeSet<(&'a Name, &'a Name)>,
}

pub struct Link<'a> {
    pub change: Option<Change>,
    pub from: Term<'a>,
    pub to: Term<'a>,
    pub ports: &'a PortSet,
}

impl<'a> Links<'a> {
    pub fn of(reach: &'a Reach, limit: usize) -> Links<'a> {
        let (mut shown, mut total) = (Vec::new(), 0);
        for row in &reach.rows {
            let (from, to) =
                (reach.terms(&row.from, Direction::Egress), reach.terms(&row.to, Direction::Ingress));
            total += from.len() * to.len();
            let pairs = from.iter().flat_map(|from| to.iter().map(move |to| (from.clone(), to.clone())));
            let links = pairs.map(|(from, to)| Link { change: row.change, from, to, ports: &row.ports });
            shown.extend(links.take(limit - shown.len()));
        }
        shown.sort_by_cached_key(|it| {
            (it.change, it.from.whole().clone(), it.from.clone(), it.to.whole().clone())
        });
        let workloads: Vec<&Workload> = reach.workloads().collect();
        let twins = workloads
            .windows(2)
            .filter(|two| (&two[0].namespace, &two[0].name) == (&two[1].namespace, &two[1].name));
        let (first, last) =
            (workloads.first().map(|it| &it.namespace), workloads.last().map(|it| &it.namespace));
        Links {
            reach,
            shown,
            total,
            only_namespace: first.filter(|_| first == last),
            shared: twins.map(|two| (&two[0].namespace, &two[0].name)).collect(),
        }
    }

    pub fn workloads(&self) -> usize {
        self.reach.ends.iter().map_while(End::workload).count()
    }

    /// Not yet printable.
    pub fn name(&self, term: &Term) -> String {
        self.name_in(term, self.only_namespace)
    }

    /// For a reader who knows the namespace already.
    pub fn name_in(&self, term: &Term, known: Option<&Name>) -> String {
        match term {
            Term::EveryWorkload => "every workload".into(),
            Term::Unselected(direction) => format!("every workload with no {direction} policy"),
            Term::Namespace(_) if self.only_namespace.is_some() => "every workload".into(),
            Term::Namespace(namespace) => format!("{namespace}/*"),
            Term::Workload(Workload { namespace, name, kind }) => {
                let namespace_part =
                    if known == Some(namespace) { String::new() } else { format!("{namespace}/") };
                match self.shared.contains(&(namespace, name)) {
                    true => format!("{namespace_part}{name}[{kind}]"),
                    false => format!("{namespace_part}{name}"),
                }
            }
            Term::Dns => "cluster DNS".into(),
            Term::EveryNode => "every node".into(),
            Term::Node(name) => format!("node {name}"),
            Term::Outside => "any outside address".into(),
            Term::Range(range) => range.to_string(),
            Term::Domain(pattern) => format!("domain {}", pattern.as_str()),
            Term::Except(whole, missing) => {
                let within = if let Term::Namespace(namespace) = **whole { Some(namespace) } else { known };
                let missing: Vec<String> = missing.iter().map(|term| self.name_in(term, within)).collect();
                format!("{} but {}", self.name_in(whole, known), missing.join(", "))
            }
        }
    }
}

pub fn ports(open: &PortSet) -> String {
    match PortSet::all().without(open) {
        closed if closed.is_empty() => "all".into(),
        closed if closed.ranges().len() < open.ranges().len() && open.ranges().len() > 2 => {
            format!("all but {closed}")
        }
        _ => open.to_string(),
    }
}
