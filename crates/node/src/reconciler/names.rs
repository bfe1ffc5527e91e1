//! Keeps the DNS server fed, listening, and in the kernel's favour.

use std::net::IpAddr;

use podwire_kernel::fabric;
use podwire_model::addr;
use podwire_model::host::Attachment;
use podwire_model::names::NameChange;
use podwire_model::settings::Settings;

use super::Reconciler;
use super::faults::Part;

impl Reconciler {
    /// On a node that has just booted, outside names then resolve even while the API is out of reach.
    /// After a restart the rules send queries to other nodes, which know more, until the first sync.
    pub(super) fn serve_names_early(&mut self) {
        let configured = Vec::from_iter(self.settings.dns.address);
        let addresses = [configured.clone(), self.gateways_in_kernel()].concat();
        let Some(dns) = &self.around.dns else { return };
        self.faults.check(Part::Dns, fabric::deliver_locally(&mut self.rtnl, &configured));
        // The server keeps its own faults.
        let _ = dns.listen(&addresses);
    }

    pub(super) fn update_names(&mut self, changes: Vec<NameChange>) {
        let Some(dns) = &self.around.dns else { return };
        if !changes.is_empty() {
            dns.apply(changes);
        }
        if !self.settled {
            dns.set_synced();
        }
    }

    pub(super) fn update_dns_clients(&self, gone: &[Attachment], new: &[Attachment]) {
        let Some(dns) = &self.around.dns else { return };
        let namespace = |pod: &Attachment| pod.pod.as_ref().map(|name| name.namespace.clone());
        for (pod, namespace) in
            gone.iter().map(|pod| (pod, None)).chain(new.iter().map(|pod| (pod, namespace(pod))))
        {
            pod.addresses.iter().for_each(|&address| dns.set_client(address, namespace.clone()));
        }
    }

    pub(super) fn serve_names(&mut self) {
        let Some(fabric) = &self.fabric else { return };
        let mut served: &[IpAddr] = &[];
        if let Some(dns) = &self.around.dns {
            // Other nodes send their queries to the gateway address while their own agent is away.
            let gateways = fabric.pod_ranges.iter().copied().map(addr::gateway);
            if dns.listen(&gateways.chain(fabric.dns_addresses.iter().copied()).collect::<Vec<_>>()).is_ok() {
                served = &fabric.dns_addresses;
            }
        }
        let homeless = (self.around.dns.is_some() && fabric.dns_addresses.is_empty()).then(|| {
            "cluster DNS has no address; create the Service kube-system/kube-dns, or set dns.address"
                .to_owned()
        });
        self.faults.set(Part::DnsAddress, homeless);
        self.faults.check(Part::Dns, self.rules.answer_dns_here(served, false));
    }

    /// New queries go to other nodes from here on, and those already taken are answered.
    pub(super) fn hand_names_over(&mut self) {
        let Some(dns) = &self.around.dns else { return };
        if let Some(fabric) = &self.fabric
            && let Err(error) = self.rules.answer_dns_here(&fabric.dns_addresses, true)
        {
            tracing::warn!("{error}");
        }
        dns.drain();
    }

    /// Most DNS settings take effect at once. The chart restarts the agent for all others.
    pub(super) fn reload_settings(&mut self) {
        let Some(path) = &self.around.options.config else { return };
        let stamp = std::fs::metadata(path).and_then(|file| Ok((file.modified()?, file.len()))).ok();
        if std::mem::replace(&mut self.settings_stamp, stamp) == stamp {
            return;
        }
        let outcome =
            podwire_source::settings::read(path).map_err(|error| error.to_string()).and_then(|read| {
                let live = self.settings.dns.with_live_values_of(read.dns.clone());
                if let Some(dns) = self.around.dns.as_ref().filter(|_| live != self.settings.dns) {
                    dns.configure(&live).map_err(|error| format!("{}: {error}", path.display()))?;
                    tracing::info!("the DNS settings in {} are in force", path.display());
                }
                // The agent does nothing with the ingress's.
                self.settings =
                    Settings { dns: live, ingress: read.ingress.clone(), ..self.settings.clone() };
                if read != self.settings {
                    tracing::info!("{} has changes that take effect when the agent restarts", path.display());
                }
                Ok(())
            });
        self.faults.check(
            Part::Settings,
            outcome.map_err(|error| format!("{error}; the earlier settings stay in force")),
        );
    }
}
