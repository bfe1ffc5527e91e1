//! What Ingresses and Gateways have in common: backends, Secrets and the tables.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use foldhash::HashMap;
use podwire_model::http::ingress::Secret;
use podwire_model::http::options::Users;
use podwire_model::http::{BackendKey, Certificate, Door, HTTP_PORT, HttpTables, Listener, TLS_PORT};
use podwire_model::{Kind, ObjectName, ObjectRef, Problem};

use super::backends::{Backends, Unresolved};
use super::{CertificateCheck, Compiled};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum NoCertificate {
    Missing,
    /// The Secret lacks the chain or the key. Whether they are sound is for [`Shared::fault_of`] to tell.
    Invalid,
}

#[derive(Debug)]
pub(super) struct Shared {
    pub backends: Backends,
    secrets: HashMap<ObjectName, Content>,
    default_secret: Option<ObjectName>,
    pub check: CertificateCheck,
    /// Of the Secrets that were checked since they last changed.
    faults: HashMap<ObjectName, Option<String>>,
    /// The routes whose Services came, went or changed their ports since the last compilation.
    pub touched: BTreeSet<ObjectRef>,
    pub changed_secrets: BTreeSet<ObjectName>,
    tables: HttpTables,
    compiled: Compiled,
}

#[derive(Debug, PartialEq, Eq)]
struct Content {
    certificate: Option<Arc<Certificate>>,
    users: Option<Users>,
}

impl Shared {
    pub fn new(default_secret: Option<ObjectName>) -> Shared {
        let listener = |tls, public_port| Listener { door: Door::Ingress, tls, public_port };
        let listeners = [(HTTP_PORT, listener(false, 80)), (TLS_PORT, listener(true, 443))].into();
        Shared {
            backends: Backends::default(),
            secrets: HashMap::default(),
            check: |certificate| certificate.load().err().map(|fault| fault.to_string()),
            faults: HashMap::default(),
            touched: BTreeSet::new(),
            changed_secrets: default_secret.iter().cloned().collect(),
            default_secret,
            tables: HttpTables { listeners, ..HttpTables::default() },
            compiled: Compiled { changed: true, ..Compiled::default() },
        }
    }

    pub fn set_secret(&mut self, name: ObjectName, secret: Option<Secret>) {
        let content = secret.map(|mut secret| {
            let users = secret.data.get(Secret::USERS).map(|file| Users::read(file));
            let mut take = |key| secret.data.remove(key).filter(|bytes| !bytes.is_empty());
            let pair = take(Secret::CHAIN).zip(take(Secret::KEY));
            let certificate =
                pair.map(|(chain, key)| Arc::new(Certificate { secret: name.clone(), chain, key }));
            Content { certificate, users }
        });
        if self.secrets.get(&name) != content.as_ref() {
            self.changed_secrets.insert(name.clone());
            self.faults.remove(&name);
            match content {
                Some(content) => self.secrets.insert(name, content),
                None => self.secrets.remove(&name),
            };
        }
    }

    pub fn certificate(&self, secret: &ObjectName) -> Result<Arc<Certificate>, NoCertificate> {
        self.secrets
            .get(secret)
            .ok_or(NoCertificate::Missing)?
            .certificate
            .clone()
            .ok_or(NoCertificate::Invalid)
    }

    /// Why the proxy cannot serve it. This is slow, so it is asked only where a status depends on it.
    pub fn fault_of(&mut self, certificate: &Certificate) -> Option<&str> {
        self.faults.entry(certificate.secret.clone()).or_insert_with(|| (self.check)(certificate)).as_deref()
    }

    pub fn users(&self, secret: &ObjectName) -> Option<&Users> {
        self.secrets.get(secret)?.users.as_ref()
    }

    pub fn resolve(&self, backend: &BackendKey) -> Result<(), Unresolved> {
        self.backends.resolve(backend).map(drop)
    }

    /// In place of those that `user` had. The tables have the endpoints of all that are used.
    pub fn use_backends(&mut self, user: &ObjectRef, backends: BTreeSet<BackendKey>) {
        self.backends.set_used(user, backends);
    }

    pub fn tables(&self) -> &HttpTables {
        &self.tables
    }

    /// Counts as a change.
    pub fn tables_mut(&mut self) -> &mut HttpTables {
        self.compiled.changed = true;
        &mut self.tables
    }

    pub fn set_problems(&mut self, object: &ObjectRef, mut problems: Vec<Problem>) {
        problems.sort_unstable();
        problems.dedup();
        let former = self.tables.problems.get(object).map_or(&[][..], Vec::as_slice);
        if former == problems {
            return;
        }
        self.compiled.problems.extend(problems.iter().filter(|it| !former.contains(it)).cloned());
        let table = Arc::make_mut(&mut self.tables.problems);
        if problems.is_empty() {
            table.remove(object);
        } else {
            table.insert(object.clone(), problems);
        }
    }

    pub fn begin(&mut self) {
        self.touched = mem::take(&mut self.backends.touched);
        let Some(name) = self.default_secret.clone().filter(|it| self.changed_secrets.contains(it)) else {
            return;
        };
        let (certificate, object) = (self.certificate(&name), ObjectRef { kind: Kind::Secret, name });
        let lack = certificate.as_ref().err().map(|lack| lack.problem(&object, &object.name));
        self.set_problems(&object, Vec::from_iter(lack));
        self.tables_mut().default_certificate = certificate.ok();
    }

    pub fn finish(&mut self) -> Compiled {
        self.compiled.changed |= self.backends.flush(&mut self.tables.backends);
        self.changed_secrets.clear();
        mem::take(&mut self.compiled)
    }
}
