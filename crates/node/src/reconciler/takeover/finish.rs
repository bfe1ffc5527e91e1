//! Removes what is left of the old network, once nothing needs it.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use podwire_cni::install::set_aside;
use podwire_kernel::reference::orphans;
use podwire_kernel::takeover::{self, MARK_CHAIN, OldRules, Owners, legacy};
use podwire_model::control::Reply;
use podwire_model::{Family, Printable};

use super::files::{self, Store};
use crate::reconciler::Reconciler;

impl Reconciler {
    pub(in crate::reconciler) fn finish_takeover(&mut self, dry_run: bool) -> Reply {
        let need = self.obstacles().into_iter().next().or_else(|| self.need_of_old_network());
        if let Some(why) = need.or_else(|| self.legacy_rules()) {
            return Reply::NotReady(why);
        }
        let mut removed = Vec::new();
        let outcome = self.remove_old_network(dry_run, &mut removed);
        if !dry_run {
            removed.iter().for_each(|what| tracing::info!("removed {what}"));
            // Looks at the host at once, and takes what differs for no other program's doing.
            self.inspections.network_changed = true;
            self.look_for_other_proxy();
        }
        match outcome {
            Ok(()) => Reply::Removed(removed),
            Err(error) => Reply::Failed(format!("{error:#}; mend that and run the command again")),
        }
    }

    fn need_of_old_network(&mut self) -> Option<String> {
        self.takeover.record.as_ref()?;
        if let Some(node) = self.unmoved_nodes().next() {
            return Some(format!("Node {} has not moved to podwire yet", Printable(node)));
        }
        if self.inspections.network_changed || !self.takeover_is_published() {
            return Some("the other nodes may not know yet that this one has moved; try again".into());
        }
        // As it is now, not as the last inspection found it.
        let known = self.takeover.bridge.clone()?;
        let bridge = match takeover::Bridge::read(&mut self.rtnl, known.link, &known.ranges) {
            Ok(bridge) => bridge,
            Err(error) => return Some(error.to_string()),
        };
        self.follow_old_pods(Some(bridge.clone()));
        let pod = bridge.pods.first().map(|address| format!("an old pod at {address}"));
        let user =
            pod.or_else(|| bridge.blank_ports.first().map(|port| format!("the link {}", Printable(port))))?;
        Some(format!("{user} is still on {}", Printable(&bridge.link.name)))
    }

    /// They would apply to the next pods at the old ones' addresses, which only a takeover keeps reserved.
    fn legacy_rules(&self) -> Option<String> {
        let networks = self.takeover.configurations.iter().map(|it| &it.network);
        networks.flat_map(|it| Family::BOTH.map(|family| (it, family))).find_map(|(network, family)| {
            let program = if family == Family::V4 { "iptables-legacy" } else { "ip6tables-legacy" };
            match legacy::has_rules_of(family, network) {
                Ok(false) => None,
                Ok(true) => Some(format!(
                    "{program} has rules for old pods' addresses, and podwire cannot edit it; reboot the node, \
                     or delete the rules whose comments name {network} in `{program} -t nat -S`"
                )),
                Err(error) => Some(error.to_string()),
            }
        })
    }

    /// Each step can be made again, and the record goes last.
    fn remove_old_network(&mut self, dry_run: bool, removed: &mut Vec<String>) -> Result<()> {
        let underway = self.takeover.record.is_some();
        let configurations = if underway { self.takeover.configurations.clone() } else { Vec::new() };
        let networks: Vec<_> = configurations.iter().map(|it| it.network.clone()).collect();
        // A flanneld that outlived the first finish has put its rules back.
        let flannel = underway || self.fabric.as_ref().is_some_and(|it| it.adopted.tunnel_mac.is_some());
        let marking = files::marking_by(MARK_CHAIN, &self.around.options.cni_conf_dir, &configurations);
        let rules = OldRules::find(Owners {
            flannel,
            kube_proxy: self.settings.services.enabled,
            networks: &networks,
            marking: marking.as_deref(),
        })?;
        let described: Vec<_> = rules.describe().collect();
        if !dry_run {
            rules.remove()?;
        }
        removed.extend(described);

        let mut seen = BTreeSet::new();
        for configuration in configurations.iter().filter(|it| seen.insert(&it.network)) {
            let store = Store::of(configuration, &self.around.options.state_dir);
            // First, because only the store knows the containers.
            removed.extend(orphans::remove(
                &mut self.rtnl,
                &configuration.network,
                &store.containers(),
                dry_run,
            )?);
            let Store(store) = store;
            if store.exists() {
                let gone = if dry_run { Ok(()) } else { std::fs::remove_dir_all(&store) };
                gone.with_context(|| format!("cannot remove {}", store.display()))?;
                removed.push(format!("host-local's addresses in {}", store.display()));
            }
        }
        for configuration in &configurations {
            if !configuration.is_aside() && configuration.path.exists() {
                let name = configuration.path.file_name().unwrap_or_default().to_string_lossy();
                let gone = if dry_run { Ok(()) } else { set_aside(&configuration.path) };
                gone.with_context(|| format!("cannot rename {}", configuration.path.display()))?;
                removed.push(format!("the CNI configuration {}, by renaming it", Printable(&name)));
            }
        }
        if let Some(bridge) = &self.takeover.bridge {
            if !dry_run {
                self.rtnl.delete_link(bridge.link.index)?;
            }
            removed.push(format!("the bridge {}", Printable(&bridge.link.name)));
        }
        if flannel {
            removed.extend(takeover::retire_tunnels(&mut self.rtnl, dry_run)?);
        }
        if self.takeover.record.as_ref().is_some_and(|record| record.lease.is_some()) {
            removed.push("flannel's annotations on the Node".into());
        }
        if podwire_kernel::foreign::firewall()?.legacy_tables.iter().any(|table| table.ends_with(" nat")) {
            removed
                .push("nothing from iptables-legacy, which podwire cannot edit: reboot to clear it".into());
        }
        if underway && !dry_run {
            self.takeover.finish();
        }
        Ok(())
    }
}
