//! Routes, HTTP policy and their Secrets, cut down to what may be shown.

use std::collections::BTreeSet;

use k8s_openapi::ByteString;
use podwire_model::facts::{Facts, Http, Logins, ROUTING_KINDS, Secret};
use podwire_model::http::options::{Piece, Template, Users};
use podwire_model::http::{Certificate, Resource, gateway};
use podwire_model::{Kind, ObjectName};
use serde::Deserialize;
use serde_json::Value;

use super::others::name_of;
use super::{Collector, settle};
use crate::manifests::Manifest;
use crate::wire::{self, Encoded};

/// The routes whose Secrets are read. Reading one brings its key to this machine, so no more are than need be.
#[derive(Debug, Clone, Copy)]
pub enum Routes<'a> {
    All,
    /// Those that podwire serves.
    Served,
    /// Those of them that may have a say about these hosts.
    For(&'a [&'a str]),
}

pub(super) fn is_http(kind: Kind) -> bool {
    kind == Kind::HTTPPolicy || ROUTING_KINDS.contains(&kind)
}

impl Collector {
    /// Says whether the manifest is of one of these kinds. They need nothing that Kubernetes would add.
    pub(super) fn take_http(&mut self, manifest: &Manifest) -> bool {
        let mut kinds = ROUTING_KINDS.into_iter().chain([Kind::HTTPPolicy, Kind::Secret]);
        let Some(kind) = kinds.find(|kind| kind.to_string() == manifest.kind) else { return false };
        let group = match kind {
            Kind::Secret => "",
            Kind::Ingress | Kind::IngressClass => "networking.k8s.io",
            Kind::HTTPPolicy => wire::GROUP,
            _ => gateway::GROUP,
        };
        if manifest.group.as_deref().is_some_and(|it| it != group && !it.is_empty()) {
            return false;
        }
        let mut json = wire::without_nulls(&manifest.root().json());
        // What an object names is in its own namespace, which an API server would have filled in.
        if let Some(metadata) = json.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.entry("namespace").or_insert("default".into());
        }
        self.add(kind, Encoded::Json(&json));
        if kind != Kind::Secret {
            let name = name_of(Encoded::Json(&json));
            self.facts.origins.insert(format!("{kind} {name}"), manifest.origin().to_string());
        }
        true
    }

    pub(super) fn add_secret(&mut self, object: &Value) {
        let value = |key: &str| match object["stringData"][key].as_str() {
            Some(text) => Some(text.as_bytes().to_vec()),
            None => ByteString::deserialize(&object["data"][key]).ok().map(|bytes| bytes.0),
        };
        let filled = |key| value(key).filter(|bytes| !bytes.is_empty());
        let (name, now) = (name_of(Encoded::Json(object)), jiff::Timestamp::now().as_second());
        let pair = filled("tls.crt").zip(filled("tls.key"));
        let certificate = pair.map(|(chain, key)| Certificate { secret: name.clone(), chain, key });
        let users = value("auth").map(|file| Users::read(&file));
        self.facts.http.secrets.push(Secret {
            name,
            unknown: None,
            certificate: certificate.map(|it| it.facts(now).map_err(|fault| fault.to_string())),
            logins: users.map(|users| Logins { any_usable: !users.is_empty(), unusable: users.unusable }),
        });
    }

    /// Few keep Secrets beside their manifests, or put them in a dump.
    pub(super) fn allow_for_secrets_elsewhere(&mut self) {
        if self.facts.http.secrets.is_empty() {
            let why = "the files have no Secret; add those that the routes name, or ask the cluster";
            self.facts.http.secrets =
                named_secrets(&self.facts).into_iter().map(|it| unknown(it, why)).collect();
        }
    }
}

pub(crate) fn unknown(name: ObjectName, why: &str) -> Secret {
    Secret { name, unknown: Some(why.into()), ..Secret::default() }
}

pub(crate) fn named_secrets(facts: &Facts) -> BTreeSet<ObjectName> {
    facts.http.resources.iter().flat_map(Resource::secrets).chain(facts.default_certificate()).collect()
}

pub(super) fn finish(facts: &mut Facts) {
    let named = named_secrets(facts);
    let Http { resources, secrets, problems } = &mut facts.http;
    settle(resources, Resource::reference);
    secrets.retain(|secret| named.contains(&secret.name));
    settle(secrets, |secret| secret.name.clone());
    problems.sort();
    problems.dedup();
}

/// Without what may be a token, and has no say in where a request goes.
pub(super) fn without_credentials(mut resource: Resource) -> Option<Resource> {
    match &mut resource {
        Resource::Secret(_) => return None,
        Resource::Ingress(ingress) => {
            let auth = ingress.annotations.options.external_auth.as_deref_mut();
            let urls = auth.into_iter().flat_map(|auth| [&mut auth.url].into_iter().chain(&mut auth.signin));
            urls.for_each(|url| cut_query(&mut url.target));
        }
        Resource::Gateway(gateway::Resource::Route(route, stored)) => {
            stored.status.clear();
            let edits = route.rules.iter_mut().map(|rule| &mut rule.request_headers);
            edits.flat_map(|it| it.set.iter_mut().chain(&mut it.add)).for_each(|(_, value)| value.clear());
        }
        Resource::Gateway(_) | Resource::Class(_) | Resource::Policy(_) => {}
    }
    Some(resource)
}

fn cut_query(Template(pieces): &mut Template) {
    let path = |piece: &Piece| {
        if let Piece::Text(text) = piece { Some(text.split_once('?')?.0.into()) } else { None }
    };
    if let Some((at, path)) = pieces.iter().enumerate().find_map(|(at, piece)| Some((at, path(piece)?))) {
        pieces.truncate(at);
        pieces.push(Piece::Text(path));
    }
}
