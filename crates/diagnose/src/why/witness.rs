//! What the agents have said so far, and what they should be asked next.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use podwire_model::Name;
use podwire_model::probe::{Check, Finding};

/// Why an agent told nothing.
#[derive(Debug, Clone)]
pub enum Silence {
    Down(String),
    /// It may be well, but this user or this version cannot ask it.
    Barred(String),
}

#[derive(Debug, Default)]
pub struct Witness {
    /// Why there are no agents to ask.
    absent: Option<String>,
    /// Sets this inquiry's traces and source ports apart from another's.
    pub(super) nonce: u64,
    findings: BTreeMap<(Name, Check), Finding>,
    silent: BTreeMap<Name, Silence>,
    wanted: RefCell<BTreeSet<(Name, Check)>>,
}

impl Witness {
    pub fn new(nonce: u64) -> Witness {
        Witness { nonce, ..Witness::default() }
    }

    pub fn absent(why: &str) -> Witness {
        Witness { absent: Some(why.into()), ..Witness::default() }
    }

    /// The checks that the last walk missed, by node. Without any, its report is final.
    pub fn take_wanted(&mut self) -> BTreeMap<Name, Vec<Check>> {
        let mut by_node: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (node, check) in self.wanted.take() {
            by_node.entry(node).or_default().push(check);
        }
        by_node
    }

    pub fn record(&mut self, node: Name, checks: Vec<Check>, outcome: Result<Vec<Finding>, Silence>) {
        let short = || Silence::Barred("its reply is not understood".into());
        match outcome.and_then(|found| if found.len() == checks.len() { Ok(found) } else { Err(short()) }) {
            Ok(found) => {
                self.findings.extend(checks.into_iter().map(|check| (node.clone(), check)).zip(found))
            }
            Err(silence) => drop(self.silent.insert(node, silence)),
        }
    }

    /// The finding, or why there is none. One that has not been asked for yet is noted as wanted.
    pub(super) fn ask(&self, node: &Name, check: Check) -> Result<&Finding, String> {
        let key = (node.clone(), check);
        match (&self.absent, self.findings.get(&key), self.silent.get(node)) {
            (Some(why), ..) | (_, Some(Finding::Unchecked(why)), _) => Err(why.clone()),
            (_, Some(finding), _) => Ok(finding),
            (.., Some(Silence::Down(_))) => Err(format!("the agent on {node} does not answer")),
            (.., Some(Silence::Barred(_))) => Err(format!("the agent on {node} cannot be asked")),
            (None, None, None) => {
                self.wanted.borrow_mut().insert(key);
                Err("not asked yet".into())
            }
        }
    }

    pub(super) fn silence(&self, node: &Name) -> Option<&Silence> {
        self.silent.get(node)
    }

    pub(super) fn absence(&self) -> Option<&str> {
        self.absent.as_deref()
    }

    /// Whatever must come after the checks asked for so far has to wait for the next walk.
    pub(super) fn is_pending(&self) -> bool {
        !self.wanted.borrow().is_empty()
    }
}

/// [`Witness::ask`], with the finding taken apart.
macro_rules! ask {
    ($witness:expr, $node:expr, $check:expr, $finding:pat => $value:expr) => {
        $witness.ask($node, $check).and_then(|finding| match finding {
            $finding => Ok($value),
            _ => Err(String::from("the agent's reply is not understood")),
        })
    };
}
pub(super) use ask;
