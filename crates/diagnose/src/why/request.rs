//! The HTTP request that a URL stands for.

use podwire_model::http::{self, BadPath, host_name, normalise};

const LONGEST_METHOD: usize = 32;

#[derive(Debug, Clone)]
pub(super) struct Request {
    pub tls: bool,
    pub method: String,
    /// As the URL has it. A `Host` header changes only `host`.
    pub server_name: String,
    pub host: String,
    /// Normalised, as the proxy matches it.
    pub path: String,
    pub query: String,
    headers: Vec<(String, String)>,
}

impl Request {
    /// Nothing for what is no URL, or one of another protocol.
    pub fn parse(url: &str, host: &str) -> Result<Option<Request>, String> {
        let Some((scheme, rest)) = url.split_once("://") else { return Ok(None) };
        let tls = match scheme.to_ascii_lowercase().as_str() {
            "http" | "ws" => false,
            "https" | "wss" => true,
            _ => return Ok(None),
        };
        let rest = rest.trim_start_matches('/').split('#').next().unwrap_or_default();
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let written = rest.find('/').map_or("/", |at| &rest[at..]).replace(' ', "%20");
        let path = normalise(&written).map_err(|fault| {
            let what = match fault {
                BadPath::NotAbsolute => "does not begin with a slash",
                BadPath::BrokenEscape => "has a % without two hexadecimal digits",
                BadPath::ForbiddenByte => "has a backslash or a control character",
                BadPath::HiddenParent => "hides a .., which servers read in different ways",
            };
            format!("the path {written:?} {what}, so podwire's proxy would answer 400; correct it")
        })?;
        let host = if host.contains(':') { format!("[{host}]") } else { host_name(host).into() };
        let (method, path, query, headers) = ("GET".into(), path.into(), query.into(), Vec::new());
        Ok(Some(Request { tls, method, server_name: host.clone(), host, path, query, headers }))
    }

    pub fn set_method(&mut self, method: &str) -> Result<(), String> {
        let is_letter = |byte: u8| byte.is_ascii_alphabetic() || byte == b'-';
        if !(1..=LONGEST_METHOD).contains(&method.len()) || !method.bytes().all(is_letter) {
            return Err(format!("{method:?} is no HTTP method; give one such as GET or POST"));
        }
        self.method = method.to_ascii_uppercase();
        Ok(())
    }

    /// `line` is as curl takes it: `NAME: VALUE`.
    pub fn add_header(&mut self, line: &str) -> Result<(), String> {
        let is_name = |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic());
        let (name, value) = (line.split_once(':').filter(|(name, _)| is_name(name)))
            .ok_or("a header is written as 'NAME: VALUE'")?;
        let (name, value) = (name.to_ascii_lowercase(), value.trim());
        if name == "host" {
            self.host = host_name(value).into();
        }
        self.headers.push((name, value.into()));
        Ok(())
    }

    /// "GET /cart". The query is left out, since it may hold a token.
    pub fn line(&self) -> String {
        format!("{} {}", self.method, self.path)
    }

    pub fn url(&self) -> String {
        format!("{}://{}{}", if self.tls { "https" } else { "http" }, self.host, self.path)
    }
}

impl http::Request for Request {
    fn host(&self) -> &str {
        &self.host
    }

    fn path(&self) -> &str {
        &self.path
    }

    fn method(&self) -> &str {
        &self.method
    }

    fn query(&self) -> &str {
        &self.query
    }

    fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_bytes())
    }
}
