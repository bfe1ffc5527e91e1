//! ingress-nginx's annotations. Each gets a verdict, and a value is only ever data.

mod access;
mod reader;
mod routing;
mod session;
#[cfg(test)]
mod tests;
mod unread;
mod value;

use podwire_model::http::options::Annotations;

use self::reader::Reader;
use crate::wire::Meta;

const PREFIX: &str = "nginx.ingress.kubernetes.io/";

pub fn read(meta: &Meta) -> Annotations {
    let mut reader = Reader::new(meta.annotations_under(""));
    let mut read = Annotations::default();
    if reader.is_empty() {
        return read;
    }
    let namespace = if meta.namespace.is_empty() { "default" } else { &meta.namespace };
    access::read(&mut reader, namespace, &mut read.options);
    read.protocol = routing::protocol(&mut reader, &mut read.options);
    read.canary = session::canary(&mut reader);
    if read.canary.is_none() {
        routing::read(&mut reader, &mut read);
        read.options.limits = access::limits(&mut reader);
        read.options.cors = session::cors(&mut reader);
        read.options.affinity = session::affinity(&mut reader);
    }
    read.findings = reader.finish(read.canary.is_some());
    read
}
