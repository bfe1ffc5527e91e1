//! Ingresses, Gateways and HTTP policy.

use podwire_model::http::gateway;
use podwire_model::http::options::Annotations;
use podwire_model::{Kind, ObjectRef, Problem};

use super::casebook::Casebook;
use super::{Fault, Finding, Layer, Patient};
use crate::balancer::Trouble;
use crate::http::{self, Unserved, Web};

/// The reasons of problems that are told in a finding of their own.
const TOLD_BETTER: [&str; 7] = [
    "MissingService",
    "MissingPort",
    "ExternalName",
    "BackendNotFound",
    "MissingSecret",
    "InvalidSecret",
    Annotations::IGNORED,
];

struct Exam<'a> {
    patient: &'a Patient<'a>,
    web: Web<'a>,
    book: &'a mut Casebook,
}

pub fn check(patient: &Patient, book: &mut Casebook) {
    policies(patient, book);
    if !Web::may_serve(patient) {
        return;
    }
    let compiler = http::compile(patient);
    let mut exam = Exam { patient, web: Web::new(patient, &compiler), book };
    exam.proxies();
    exam.classes();
    exam.secrets();
    exam.routes();
}

fn policies(patient: &Patient, book: &mut Casebook) {
    let policies = Vec::from_iter(patient.http.policies());
    book.counted(Layer::Http, "", policies.len(), "HTTP policy");
    if let Some(trouble) = http::unenforced(patient).filter(|_| !policies.is_empty()) {
        let finding = Finding { layer: Layer::Http, ..Finding::from(trouble) };
        book.add(policies.iter().fold(finding, |finding, it| finding.at(Kind::HTTPPolicy, &it.name)));
    }
}

impl Exam<'_> {
    fn add(&mut self, object: &ObjectRef, trouble: Trouble) {
        let finding = Finding::from(trouble).at(object.kind, &object.name);
        let finding = finding.seen_all(self.patient.written_at(object.kind, &object.name));
        self.book.add(Finding { layer: Layer::Http, ..finding });
    }

    fn served(&self) -> Vec<ObjectRef> {
        let (ingresses, gateways) = (self.web.compiler.ingresses(), self.web.compiler.gateways());
        let routes =
            gateways.routes().map(|route| route.origin.clone()).filter(|it| gateways.status(it).is_some());
        ingresses.map(|it| it.reference()).chain(routes).collect()
    }

    fn proxies(&mut self) {
        let (web, served) = (&self.web, self.served());
        if !http::is_enabled(web.cluster) || !self.patient.ran() {
            return;
        }
        let pods = web.proxies();
        self.book.counted(Layer::Http, "", pods.len(), "ingress pod");
        let Some(trouble) = web.proxy_is_down() else {
            let entrances = web.entrances().into_iter().filter(|_| !served.is_empty());
            for entrance in entrances {
                if let Err(Unserved::Faulty(trouble)) = web.service_of(&entrance.door) {
                    self.book.add(Finding::from(trouble));
                }
            }
            return;
        };
        let cause = pods.iter().find_map(|pod| self.book.cause_for_pod(&pod.name));
        let cause =
            cause.unwrap_or_else(|| self.book.add(Finding::from(trouble).only_if(!served.is_empty())));
        pods.iter().for_each(|pod| self.book.blame_for_pod(&pod.name, cause));
        for route in served {
            self.book.follows(
                cause,
                Layer::Http,
                "routes are not served",
                &route.kind.to_string(),
                &route.name,
            );
        }
    }

    fn classes(&mut self) {
        let web = &self.web;
        let ingresses = web.cluster.http.ingresses().map(|it| (it.reference(), web.unserved_ingress(it)));
        let gateways = web.gateway_resources().map(|resource| {
            let unserved = match resource {
                gateway::Resource::Gateway(gateway, _) => web.unserved_gateway(gateway),
                gateway::Resource::Route(route, _) => web.orphaned(route).map(Unserved::Faulty),
                gateway::Resource::Class(..) | gateway::Resource::Grant(_) => None,
            };
            (resource.reference(), unserved)
        });
        let all = Vec::from_iter(ingresses.chain(gateways));
        let count = |kind| all.iter().filter(|(object, _)| object.kind == kind).count();
        self.book.counted(Layer::Http, "classes of", count(Kind::Ingress), "Ingress");
        self.book.counted(Layer::Http, "classes of", count(Kind::Gateway), "Gateway");
        for (object, unserved) in all {
            match unserved {
                Some(Unserved::Faulty(trouble)) => self.add(&object, trouble),
                Some(Unserved::Elsewhere(_)) => {
                    let why = "podwire does not serve them; `podwire ingress check` says whether it could";
                    self.book.unchecked(&[Layer::Http], "the routes of other controllers", why);
                }
                None => {}
            }
        }
    }

    fn secrets(&mut self) {
        let web = &self.web;
        let mut troubles = Vec::new();
        let mut named = Vec::new();
        for claim in web.claims() {
            named.push(claim.secret);
            troubles.extend(
                web.certificate_troubles(claim.secret, &claim.hosts)
                    .into_iter()
                    .map(|it| (claim.owner.clone(), it)),
            );
        }
        for ingress in web.compiler.ingresses() {
            let (owner, secret) = (ingress.reference(), ingress.annotations.secret());
            named.extend(secret);
            troubles.extend(secret.and_then(|it| web.missing_users(it)).map(|it| (owner, it)));
        }
        let default = web.cluster.default_certificate().filter(|_| http::is_enabled(web.cluster));
        if let Some(secret) = &default {
            named.push(secret);
            let owner = || ObjectRef { kind: Kind::Secret, name: secret.clone() };
            let about = |it: Trouble| (owner(), it.because(["it is the default certificate"]));
            troubles.extend(web.certificate_troubles(secret, &[]).into_iter().map(about));
        }
        named.sort();
        named.dedup();
        for why in named.iter().filter_map(|secret| web.unread(secret)) {
            self.book.unchecked(&[Layer::Http], "Secrets and their certificates", why);
        }
        self.book.counted(
            Layer::Http,
            "",
            named.iter().filter(|it| web.unread(it).is_none()).count(),
            "Secret",
        );
        troubles.into_iter().for_each(|(owner, trouble)| self.add(&owner, trouble));
    }

    fn routes(&mut self) {
        let served = self.served();
        self.book.counted(Layer::Http, "rules of", served.len(), "route");
        for owner in &served {
            self.web.absent_backends(owner).into_iter().for_each(|(_, trouble)| self.add(owner, trouble));
        }
        for (owner, trouble) in self.web.shadowed_gateway_routes() {
            self.add(&owner, trouble);
        }
        for problem in self.web.tables.problems.values().flatten() {
            self.problem(problem).into_iter().for_each(|trouble| self.add(&problem.object, trouble));
        }
    }

    fn problem(&self, problem: &Problem) -> Option<Trouble> {
        let (web, object) = (&self.web, &problem.object);
        let ingress = web.ingress(&object.name).filter(|_| object.kind == Kind::Ingress);
        let names_bad_secret = || {
            let mut claims = web.claims().filter(|claim| claim.owner == *object);
            claims.any(|it| {
                problem.cause.contains(&it.secret.to_string())
                    && !web.certificate_troubles(it.secret, &[]).is_empty()
            })
        };
        let is_told = match problem.reason.as_str() {
            "Shadowed" | "CertificateShadowed" => return Some(web.shadowed(problem)),
            "MissingAuthSecret" => {
                ingress.and_then(|it| web.missing_users(it.annotations.secret()?)).is_some()
            }
            "InvalidCertificateRef" => names_bad_secret(),
            reason => TOLD_BETTER.contains(&reason),
        };
        // Manifests for another controller are the business of `podwire ingress check`.
        if is_told || ingress.is_some_and(|ingress| web.is_assumed(ingress)) {
            return None;
        }
        let trouble =
            Trouble::new(Fault::ObjectRefused, format!("in {object}, {}", problem.cause), web.mend(problem));
        Some(Trouble {
            certain: self.patient.ran(),
            ..trouble.because([format!("the reason is {}", problem.reason)])
        })
    }
}
