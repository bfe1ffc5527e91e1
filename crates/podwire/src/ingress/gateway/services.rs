//! Keeps one Service for each Gateway, and none for any that has left.

use std::collections::BTreeMap;
use std::time::Duration;

use podwire_model::http::gateway::{Fault, service_name};
use podwire_model::{Kind, Name, ObjectName, ObjectRef, Problem};
use serde_json::Value;
use tokio::time::Instant;

use super::super::NAME;
use super::{RETRY, View, await_change};
use crate::controller::term::Term;

/// The watch does not keep all that is copied from the template, so that is read again this often.
const REVIEW: Duration = Duration::from_secs(30);

/// What a Service was last brought in line with: its ports, and its own version.
type Basis = (BTreeMap<u16, u16>, Option<Name>);

struct Keeper<'a> {
    term: &'a Term,
    view: &'a View,
    template: Option<Value>,
    kept: BTreeMap<ObjectName, Basis>,
    failures: BTreeMap<ObjectName, Problem>,
}

/// Never returns.
pub async fn keep(term: &Term, view: &View) {
    let mut keeper = Keeper { term, view, template: None, kept: BTreeMap::new(), failures: BTreeMap::new() };
    let (mut turns, mut review) = (view.turns(), Instant::now());
    loop {
        let revision = view.compiler().gateways().revision();
        let wanted = view.compiler().gateways().wanted_services();
        let in_use = !wanted.is_empty();
        if in_use && (Instant::now() >= review || wanted.keys().any(|it| keeper.is_to_be_made(it))) {
            keeper.read_template().await;
            review = Instant::now() + REVIEW;
        }
        keeper.provide(wanted).await;
        term.warn("gateway services", keeper.failures.values().cloned().collect());
        let cleared = keeper.clear().await;
        if !keeper.failures.is_empty() {
            review = review.min(Instant::now() + RETRY);
        }
        let due = [in_use.then_some(review), (!cleared).then(|| Instant::now() + RETRY)];
        await_change(view, &mut turns, revision, due.into_iter().flatten().min()).await;
    }
}

impl Keeper<'_> {
    /// Its owner must be the template as it is now, or the garbage collector would take it at once.
    fn is_to_be_made(&self, gateway: &ObjectName) -> bool {
        self.view.compiler().gateways().entrance(gateway).is_none()
            && self.kept.get(gateway).is_none_or(|(_, version)| version.is_some())
    }

    /// Also gives another try to those that failed, or have not shown in the watch.
    async fn read_template(&mut self) {
        self.kept.retain(|gateway, (_, version)| version.is_some() && !self.failures.contains_key(gateway));
        match self.term.api.gateway_template(&self.template_name()).await {
            Ok(template) if template == self.template => {}
            Ok(template) => (self.template, self.kept) = (template, BTreeMap::new()),
            Err(error) => tracing::warn!("{error}"),
        }
    }

    fn template_name(&self) -> ObjectName {
        ObjectName::new(&*self.view.options.namespace, NAME)
    }

    async fn provide(&mut self, wanted: BTreeMap<ObjectName, BTreeMap<u16, u16>>) {
        self.kept.retain(|gateway, _| wanted.contains_key(gateway));
        self.failures.retain(|gateway, _| wanted.contains_key(gateway));
        for (gateway, ports) in wanted {
            let version = self.view.compiler().gateways().entrance(&gateway).map(|it| it.version.clone());
            let basis = (ports, version);
            if self.kept.get(&gateway) == Some(&basis) {
                continue;
            }
            let object = ObjectRef { kind: Kind::Gateway, name: gateway.clone() };
            let service = ObjectName::new(&*self.view.options.namespace, service_name(&gateway));
            let outcome = match &self.template {
                Some(template) => {
                    match self.term.api.keep_gateway_service(template, &gateway, &basis.0).await {
                        // It has changed meanwhile, and the watch is about to say so.
                        Err(error) if error.code() == Some(409) => Ok(false),
                        outcome => outcome.map_err(|error| error.to_string()),
                    }
                }
                None => Err(format!("Service {}, its model, cannot be read", self.template_name())),
            };
            self.failures.remove(&gateway);
            match outcome {
                Ok(true) => self.term.inform(object, "ServiceCreated", format!("its Service is {service}")),
                Ok(false) => {}
                Err(error) => {
                    let cause = format!("its Service {service} is not written: {error}");
                    let fault = Fault::new("ServiceNotWritten", cause, "correct that; podwire keeps trying");
                    self.failures.insert(gateway.clone(), fault.of(&object));
                }
            }
            self.kept.insert(gateway, basis);
        }
    }

    /// Says whether no Service is left that should go.
    async fn clear(&self) -> bool {
        let departed = {
            let compiler = self.view.compiler();
            let class = |name| compiler.gateways().gateway(name).map(|it| it.class.clone());
            Vec::from_iter(compiler.gateways().departed().map(|name| (name.clone(), class(name))))
        };
        let mut cleared = true;
        for (gateway, class) in departed {
            let removal =
                self.term.api.remove_gateway_service(&self.view.options.namespace, &gateway, class.as_ref());
            let warn = |error: &_| tracing::warn!("the Service of Gateway {gateway} is not deleted: {error}");
            cleared &= removal.await.inspect_err(warn).unwrap_or(false);
        }
        cleared
    }
}
