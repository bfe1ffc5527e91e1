//! A rule's filters.

use std::collections::BTreeSet;

use http::{HeaderName, HeaderValue};
use podwire_model::Name;
use podwire_model::http::gateway::{Fault, Rule};
use podwire_model::http::{HeaderEdits, Redirect};
use serde::Deserialize;

use super::{Rest, at_most, invalid, unsupported};
use crate::wire::check::{Quoted, is_name};

const MAX_EDITS: usize = 16;
/// These frame a request or steer its connection, which other routes' requests share.
const RESERVED: [&str; 9] = [
    "connection",
    "content-length",
    "host",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Filter {
    r#type: String,
    request_header_modifier: Option<Modifier>,
    request_redirect: Option<RequestRedirect>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Modifier {
    set: Vec<Header>,
    add: Vec<Header>,
    remove: Vec<String>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    name: String,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestRedirect {
    scheme: Option<String>,
    hostname: Option<String>,
    port: Option<std::num::NonZeroU16>,
    status_code: Option<u16>,
    #[serde(flatten)]
    rest: Rest,
}

pub fn read_into(rule: &mut Rule, field: &str, filters: &[Filter], grpc: bool) -> Result<(), Fault> {
    for (at, filter) in filters.iter().enumerate() {
        let (field, kind) = (format!("{field}[{at}]"), filter.r#type.as_str());
        if filters[..at].iter().any(|earlier| earlier.r#type == kind) {
            return Err(unsupported(format!("{field} is a second filter of the type {}", Quoted(kind))));
        }
        match (kind, &filter.request_header_modifier, &filter.request_redirect) {
            ("RequestHeaderModifier", Some(modifier), None) => {
                rule.request_headers = modifier.read(&field)?
            }
            ("RequestRedirect", None, Some(redirect)) if !grpc => {
                rule.redirect = Some(redirect.read(&field)?)
            }
            ("RequestHeaderModifier" | "RequestRedirect", ..) => {
                let cause = format!("{field} does not have the fields of its type, or is not for this kind");
                return Err(Fault::new("UnsupportedValue", cause, "correct it"));
            }
            _ => {
                let cause = format!("{field} has the type {}, which podwire does not support", Quoted(kind));
                return Err(unsupported(cause));
            }
        }
        filter.rest.check(&field)?;
    }
    Ok(())
}

/// In lower case.
pub fn header_name(field: &str, text: &str) -> Result<Name, Fault> {
    let name = HeaderName::try_from(text).map_err(|_| invalid(field, text, "write the name of a header"))?;
    Ok(name.as_str().into())
}

impl Modifier {
    fn read(&self, field: &str) -> Result<HeaderEdits, Fault> {
        let field = &format!("{field}.requestHeaderModifier");
        self.rest.check(field)?;
        at_most(field, &self.set, MAX_EDITS)?;
        at_most(field, &self.add, MAX_EDITS)?;
        at_most(field, &self.remove, MAX_EDITS)?;
        let name = |text: &String| match header_name(&format!("a name in {field}"), text)? {
            name if RESERVED.contains(&name.as_str()) => {
                Err(unsupported(format!("{field} changes the header {name}, which is the proxy's own")))
            }
            name => Ok(name),
        };
        // The value may be a credential, so it is not quoted.
        let header = |it: &Header| match (name(&it.name)?, HeaderValue::try_from(&it.value)) {
            (name, Ok(_)) => Ok((name, it.value.clone())),
            (name, Err(_)) => {
                Err(unsupported(format!("{field} has a control character in the value of {name}")))
            }
        };
        // Of two with one name, the first counts.
        let headers = |written: &[Header]| {
            let mut headers: Vec<(Name, String)> =
                written.iter().map(header).collect::<Result<_, Fault>>()?;
            let mut seen = BTreeSet::new();
            headers.retain(|(name, _)| seen.insert(name.clone()));
            Ok::<_, Fault>(headers)
        };
        Ok(HeaderEdits {
            set: headers(&self.set)?,
            add: headers(&self.add)?,
            remove: self.remove.iter().map(name).collect::<Result<_, _>>()?,
        })
    }
}

impl RequestRedirect {
    fn read(&self, field: &str) -> Result<Redirect, Fault> {
        let field = format!("{field}.requestRedirect");
        self.rest.check(&field)?;
        let status = self.status_code.unwrap_or(302);
        if !matches!(status, 301..=303 | 307 | 308) {
            let fix = "use 301, 302, 303, 307 or 308";
            return Err(invalid(&format!("{field}.statusCode"), &status.to_string(), fix));
        }
        if let Some(scheme) = self.scheme.as_deref().filter(|it| !matches!(*it, "http" | "https")) {
            return Err(invalid(&format!("{field}.scheme"), scheme, "use http or https"));
        }
        if let Some(host) = self.hostname.as_deref().filter(|it| !is_name(it)) {
            return Err(invalid(&format!("{field}.hostname"), host, "write a name such as example.com"));
        }
        Ok(Redirect {
            status,
            tls: self.scheme.as_ref().map(|scheme| scheme == "https"),
            host: self.hostname.as_ref().map(Into::into),
            port: self.port.map(Into::into),
        })
    }
}
