//! Records of the requests that the HTTP guard did not allow.

use std::sync::Arc;

use podwire_compile::Compiler;
use podwire_kernel::packet::{Headers, Shape};
use podwire_model::Protocol;
use podwire_model::flow::{Denial, Flow, Sighting};
use podwire_model::http::policy::Incident;

use super::connections::{Seen, Target};
use super::denial::Denials;
use super::naming::{Locals, complete};
use super::{Errand, Flows, now};

impl Flows {
    pub fn note_incidents(self: &Arc<Flows>, incidents: Vec<Incident>, untold: u64) -> Errand {
        let (flows, unix_millis) = (self.clone(), now());
        self.http_denials.inc_by(incidents.len() as u64 + untold);
        let drafts = {
            let (node, tenants) = (&self.node, &self.tenants.lock());
            let locals = Locals { node, tenants, lookups: &self.lookups, unix_millis };
            incidents.iter().map(|incident| locals.draft(seen(incident), 1)).collect()
        };
        Box::new(move |compiler: &Compiler| {
            let named = complete(compiler, drafts, &mut Denials::default());
            let mut journal = flows.journal.lock();
            for (flow, Incident { server, request, .. }) in named.into_iter().zip(incidents) {
                let policy = match compiler.tables().policy.guard(server) {
                    Some(guard) => Denial::Isolated { policies: guard.policies[..].into() },
                    None => Denial::Changed { policies: [].into() },
                };
                journal.record(Flow { request: request.map(Box::new), policy: Some(policy), ..flow });
            }
            if untold > 0 {
                journal.record_loss(Sighting::HttpPolicy, untold, unix_millis);
            }
        })
    }

    pub fn tell_repeats(&self) {
        self.journal.lock().tell_repeats();
    }
}

fn seen(Incident { client, server, request, audited }: &Incident) -> Seen {
    let sighting = match request {
        None => Sighting::NotHttp,
        Some(_) if *audited => Sighting::HttpAudit,
        Some(_) => Sighting::HttpPolicy,
    };
    let headers = Headers {
        source: client.ip(),
        destination: server.ip(),
        protocol: Protocol::Tcp.number(),
        ports: Some((client.port(), server.port())),
    };
    Seen { sighting, headers, shape: Shape::Plain, reply: false, link: None, target: Target::Direct }
}
