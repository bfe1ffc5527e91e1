//! podwire's nftables tables: one `podwire` per family, and the agent's `podwire-agent` beside it.

mod balancers;
mod counters;
mod domains;
mod drift;
mod firewall;
mod frontends;
mod gates;
mod guarded;
mod host_ports;
mod http_guard;
mod judgement;
mod presence;
mod shared;
mod sightings;
mod skeleton;
mod wanted;

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use podwire_model::Family;
use podwire_model::gates::PolicyDelta;
use podwire_model::host::Attachment;
use podwire_model::report::Handling;
use podwire_model::tables::{ClusterIpOwner, Edit, Frontend, FrontendKey, Tables};

pub use self::counters::Counters;
pub use self::domains::Pair;
use self::drift::{Listener, MANY_ELEMENTS};
pub use self::firewall::Passage;
pub use self::host_ports::HostPorts;
pub use self::http_guard::GuardedPorts;
use self::shared::Users;
use self::wanted::Wanted;
use crate::nft::{Contents, Nft, TABLE_OWNER, TABLE_PERSIST, Table, Transaction};
use crate::{Result, needs};

/// The bits of the conntrack mark that are podwire's. No packet mark is read or written.
const MASQUERADE_MARK: u32 = 0x8000_0000;
const PICKED_UP_MARK: u32 = 0x4000_0000;
pub(crate) const EPOCH_MASK: u32 = 0x3f00_0000;
/// Epochs count from 1. A connection with 0 has not been judged.
pub const LAST_EPOCH: u8 = 63;

const MAIN: &str = "podwire";
const PRESENCE: &str = "podwire-agent";
/// Whatever an older table holds, the difference from it is written; the version is for its readers.
const COMMENT: &str = "podwire, format 1";

pub(crate) fn epoch_stamp(epoch: u8) -> u32 {
    u32::from(epoch) << EPOCH_MASK.trailing_zeros() & EPOCH_MASK
}

pub(crate) fn epoch_of(mark: u32) -> u8 {
    ((mark & EPOCH_MASK) >> EPOCH_MASK.trailing_zeros()) as u8
}

/// All that the skeleton is made from. Lists hold both families.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Layout {
    /// The families that get a table.
    pub families: Vec<Family>,
    pub uplink: u32,
    pub tunnel_address: Option<IpAddr>,
    /// The local end of flannel's second device, while there is one.
    pub ipv6_tunnel_address: Option<IpAddr>,
    /// The addresses of pods that another network wired.
    pub old_pods: Vec<IpAddr>,
    pub local_ranges: Vec<IpNet>,
    pub peer_ranges: Vec<IpNet>,
    /// Who may send tunnel packets.
    pub peer_addresses: Vec<IpAddr>,
    pub no_masquerade: Vec<IpNet>,
    pub service_ranges: Vec<IpNet>,
    pub node_port_ranges: Vec<IpNet>,
    pub localhost_node_ports: bool,
    pub host_ports: HostPorts,
    pub guarded: GuardedPorts,
    /// The pools of load-balancer addresses.
    pub balancer_ranges: Vec<IpNet>,
    /// Connections are stamped with it, and the fast path carries no others.
    pub epoch: u8,
    /// A policy selects some pod of this node. Without any, forwarded packets are spared the asking.
    pub has_gates: bool,
}

/// What changed since the last call that succeeded.
#[derive(Debug, Default, Clone, Copy)]
pub struct Edits<'a> {
    /// With the same families as before.
    pub layout: Option<&'a Layout>,
    pub frontends: &'a [Edit<FrontendKey, Arc<Frontend>>],
    pub cluster_ips: &'a [Edit<IpAddr, ClusterIpOwner>],
    pub pods_gone: &'a [Attachment],
    pub pods_new: &'a [Attachment],
    pub policy: Option<&'a PolicyDelta>,
}

/// After any error, the next call must be [`Rules::sync`].
pub struct Rules {
    nft: Nft,
    flags: u32,
    layout: Layout,
    users: Users,
    presence: Vec<(Family, Contents)>,
    /// What the generation is if nobody else has changed the tables since the last sync.
    generation: u32,
    /// While it can vouch for all that happened since then.
    listener: Option<Listener>,
    /// The generation in which the host's firewall was last found to let pods through.
    firewall_passed: Option<u32>,
    /// The fingerprints of the rules that it was given for that.
    firewall_rules: Vec<u64>,
}

impl Rules {
    /// Changes nothing yet.
    pub fn open() -> Result<Rules> {
        let mut rules = Rules::open_unprotected()?;
        let probe = Table { family: Family::V4, name: "podwire-probe" };
        let mut transaction = Transaction::new();
        transaction.add_table(probe, TABLE_OWNER | TABLE_PERSIST, COMMENT);
        transaction.delete_table(probe);
        match rules.commit(transaction) {
            Ok(_) => rules.flags = TABLE_OWNER | TABLE_PERSIST,
            Err(error) if error.is(libc::EOPNOTSUPP) => {}
            Err(error) => return Err(error),
        }
        Ok(rules)
    }

    /// As on a kernel before 6.9, where any program can change the tables.
    pub fn open_unprotected() -> Result<Rules> {
        let (nft, layout) = (Nft::open()?, Layout::default());
        Ok(Rules {
            nft,
            flags: 0,
            layout,
            users: Users::default(),
            presence: Vec::new(),
            generation: 0,
            listener: None,
            firewall_passed: None,
            firewall_rules: Vec::new(),
        })
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The epoch that the kernel's rules stamp, if they say.
    pub fn epoch_in_kernel(&mut self) -> Result<Option<u8>> {
        for family in Family::BOTH {
            match self.nft.elements(Table { family, name: MAIN }, judgement::EPOCH) {
                Ok(stamps) => {
                    let stamp = stamps.keys().find_map(|key| key.bytes.first_chunk().copied());
                    return Ok(stamp.map(u32::from_ne_bytes).map(epoch_of).filter(|&epoch| epoch != 0));
                }
                Err(error) if error.is(libc::ENOENT) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Whether another program may have changed the tables since the last sync. Cheap.
    pub fn may_have_drifted(&mut self) -> Result<bool> {
        if self.flags & TABLE_OWNER != 0 {
            return Ok(false);
        }
        let now = self.nft.generation()?;
        self.listener = self.listener.take().filter(|listener| listener.excuse(&mut self.generation));
        Ok(now != self.generation && self.nft.generation()? != self.generation)
    }

    /// Reads the kernel and writes whatever differs, in one transaction. Says whether anything did.
    pub fn sync(&mut self, layout: &Layout, tables: &Tables, pods: &[Attachment]) -> Result<bool> {
        self.layout = layout.clone();
        (self.users, self.firewall_passed) = Default::default();
        let whole = |&family| (family, Wanted { family, layout, users: &mut self.users }.whole(tables, pods));
        let wanted: Vec<_> = layout.families.iter().map(whole).collect();
        let elements = wanted.iter().flat_map(|(_, contents)| contents.elements.values());
        let large = elements.map(|set| set.len()).sum::<usize>() >= MANY_ELEMENTS;
        self.listener = (large && self.flags & TABLE_OWNER == 0).then(|| Listener::open().ok()).flatten();
        self.generation = self.nft.generation()?;
        let difference = self.difference(&wanted, false)?;
        self.commit(difference).or_else(|error| {
            // Someone has put a thing there that cannot be taken out alone. This loses session affinity.
            tracing::warn!("{error}; making the tables anew");
            let replacement = self.difference(&wanted, true)?;
            self.commit(replacement).map_err(|error| needs::explain_refused_rules(error, &layout.families))
        })
    }

    fn difference(&mut self, wanted: &[(Family, Contents)], anew: bool) -> Result<Transaction> {
        let mut transaction = Transaction::new();
        for family in Family::BOTH {
            let table = Table { family, name: MAIN };
            let wanted = wanted.iter().find(|(other, _)| *other == family).map(|(_, contents)| contents);
            let flags = self.nft.table_flags(table)?;
            let mut actual = None;
            if let Some(wanted) = wanted
                && flags.is_some_and(|flags| !anew && (flags ^ self.flags) & !TABLE_OWNER == 0)
            {
                actual = Some(self.nft.contents(table)?).filter(|actual| actual.convertible_to(wanted));
            }
            if flags.is_some() && actual.is_none() {
                transaction.delete_table(table);
            }
            if let Some(wanted) = wanted {
                if actual.is_none() {
                    transaction.add_table(table, self.flags, COMMENT);
                } else if flags != Some(self.flags) {
                    // The kernel adds no base chain in the transaction that claims its table.
                    let mut claim = Transaction::new();
                    claim.add_table(table, self.flags, COMMENT);
                    self.commit(claim)?;
                }
                transaction.change(table, &actual.unwrap_or_default(), wanted);
            }
        }
        Ok(transaction)
    }

    /// Writes the edits without reading the kernel, in one transaction.
    pub fn edit(&mut self, edits: Edits) -> Result<()> {
        let mut transaction = Transaction::new();
        for &family in &self.layout.families {
            let (before, after) =
                Wanted { family, layout: &self.layout, users: &mut self.users }.sides(edits);
            transaction.change(Table { family, name: MAIN }, &before, &after);
        }
        if let Some(layout) = edits.layout {
            self.layout = layout.clone();
        }
        self.commit(transaction).map(drop)
    }

    /// Keeps queries to these addresses on this node, for as long as this value lives or until `draining`.
    pub fn answer_dns_here(&mut self, addresses: &[IpAddr], draining: bool) -> Result<()> {
        let in_use =
            |family: &Family| self.layout.families.contains(family) || family.first(addresses).is_some();
        let exposed = |family| self.flags & TABLE_OWNER == 0 && self.layout.families.contains(&family);
        let contents = |family| (family, presence::contents(family, addresses, draining, exposed(family)));
        let wanted: Vec<_> = Family::BOTH.into_iter().filter(in_use).map(contents).collect();
        let mut transaction = Transaction::new();
        for family in Family::BOTH {
            let table = Table { family, name: PRESENCE };
            match [&self.presence, &wanted].map(|tables| tables.iter().find(|(other, _)| *other == family)) {
                [Some((_, before)), Some((_, after))] => transaction.change(table, before, after),
                [None, Some((_, after))] => {
                    transaction.add_table(table, TABLE_OWNER, "goes when the podwire agent does");
                    transaction.change(table, &Contents::default(), after);
                }
                [Some(_), None] => transaction.delete_table(table),
                [None, None] => {}
            }
        }
        self.commit(transaction)?;
        self.presence = wanted;
        Ok(())
    }

    /// Lets pod traffic through a FORWARD chain of iptables that drops by default.
    pub fn pass_host_firewall(&mut self) -> Result<Passage> {
        let generation = Some(self.nft.generation()?);
        if self.firewall_passed == generation {
            return Ok(Passage::Unchanged);
        }
        let mut transaction = Transaction::new();
        let plan = |&family| firewall::plan(&mut self.nft, &mut transaction, family, &self.layout);
        let wanted = self.layout.families.iter().map(plan).collect::<Result<Vec<_>>>()?;
        let wrote = self.commit(transaction)?;
        self.firewall_passed = generation;
        let as_before = std::mem::replace(&mut self.firewall_rules, wanted) == self.firewall_rules;
        Ok(match (wrote, as_before) {
            (false, _) => Passage::Unchanged,
            (true, false) => Passage::Updated,
            (true, true) => Passage::Restored,
        })
    }

    /// What the kernel would do with a new connection to this frontend.
    pub fn read_back(&mut self, key: FrontendKey) -> Result<Handling> {
        frontends::read_back(&mut self.nft, Table { family: key.family(), name: MAIN }, key)
    }

    /// Where kube-proxy, in nftables mode or through iptables-nft, has left its Service rules.
    pub fn kube_proxy_leftovers(&mut self) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for (family, keyword) in [(Family::V4, "ip"), (Family::V6, "ip6")] {
            for (name, chain) in [("kube-proxy", "services"), ("nat", "KUBE-SERVICES")] {
                if self.nft.chain(Table { family, name }, chain)?.is_some() {
                    found.push(format!("chain {chain} in table {keyword} {name}"));
                }
            }
        }
        Ok(found)
    }

    fn commit(&mut self, transaction: Transaction) -> Result<bool> {
        // The kernel would take a page for the notice of each element of ours.
        let listener = self.listener.take();
        let listener = listener.filter(|it| it.excuse(&mut self.generation) && it.set_listening(false));
        let changed = self.nft.commit(transaction)?;
        self.generation = self.generation.wrapping_add(changed.into());
        self.listener = listener
            .filter(|it| it.set_listening(true) && self.nft.generation().ok() == Some(self.generation));
        Ok(changed)
    }
}
