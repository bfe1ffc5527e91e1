//! Tells browsers which other sites may call a route.

use std::sync::Arc;

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ORIGIN, VARY,
};
use http::{HeaderMap, HeaderValue};
use podwire_model::http::options::Options;

pub(super) struct Grant {
    options: Arc<Options>,
    /// None if the request's is not allowed.
    origin: Option<HeaderValue>,
}

impl Grant {
    pub fn new(options: &Arc<Options>, request: &HeaderMap) -> Option<Grant> {
        let origin = match &options.cors.as_ref()?.origins {
            // Never the request's own, with which any site could use a visitor's cookies.
            None => Some(HeaderValue::from_static("*")),
            Some(allowed) => request.get(ORIGIN).cloned().filter(|origin| {
                let origin = origin.to_str().unwrap_or_default().to_ascii_lowercase();
                allowed.iter().any(|pattern| covers(pattern, &origin))
            }),
        };
        Some(Grant { options: options.clone(), origin })
    }

    pub fn allows(&self) -> bool {
        self.origin.is_some()
    }

    pub fn write(&self, response: &mut HeaderMap) {
        let Some(cors) = &self.options.cors else { return };
        if cors.origins.is_some() {
            response.append(VARY, HeaderValue::from_static("Origin"));
        }
        let Some(origin) = &self.origin else { return };
        response.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
        response.insert(ACCESS_CONTROL_MAX_AGE, cors.max_age.into());
        response.remove(ACCESS_CONTROL_ALLOW_CREDENTIALS);
        for (name, value) in [
            (ACCESS_CONTROL_ALLOW_CREDENTIALS, if cors.credentials { "true" } else { "" }),
            (ACCESS_CONTROL_ALLOW_METHODS, &cors.methods),
            (ACCESS_CONTROL_ALLOW_HEADERS, &cors.headers),
            (ACCESS_CONTROL_EXPOSE_HEADERS, &cors.exposed),
        ] {
            if let Some(value) = HeaderValue::try_from(value).ok().filter(|it| !it.is_empty()) {
                response.insert(name, value);
            }
        }
    }
}

fn covers(pattern: &str, origin: &str) -> bool {
    let Some((before, after)) = pattern.split_once('*') else { return pattern == origin };
    let label = origin.strip_prefix(before).and_then(|rest| rest.strip_suffix(after)).unwrap_or_default();
    !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}
