//! Reads the agent's configuration file.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use podwire_model::Printable;
use podwire_model::settings::Settings;

use crate::manifests::{NOT_TEXT, decode, duplicate_key};
use crate::wire::MTU_RANGE;

/// As much as a ConfigMap holds.
const MAX_BYTES: usize = 1024 * 1024;

#[derive(Debug, thiserror::Error)]
#[error("{}: {}", Printable(&.path.to_string_lossy()), Printable(.cause))]
pub struct Error {
    path: PathBuf,
    cause: String,
}

/// The file is YAML or JSON. What it leaves out has its default.
pub fn read(path: impl AsRef<Path>) -> Result<Settings, Error> {
    let path = path.as_ref();
    text_of(path).and_then(|text| parse(&text)).map_err(|cause| Error { path: path.into(), cause })
}

fn text_of(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot be read: {error}"))?;
    if bytes.len() > MAX_BYTES {
        return Err("is larger than the limit of 1 MiB; is it the right file?".into());
    }
    Some(decode(&bytes)).filter(|text| !text.contains('\0')).ok_or(NOT_TEXT.into())
}

pub fn parse(text: &str) -> Result<Settings, String> {
    let options = serde_saphyr::options! { with_snippet: false };
    let settings: Option<Settings> = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let cause = error.to_string();
        duplicate_key(&cause).map_or(cause.clone(), |key| format!("the key {key} is a duplicate; remove one"))
    })?;
    let settings = settings.unwrap_or_default();
    if let Some(mtu) = settings.mtu.filter(|mtu| !MTU_RANGE.contains(mtu)) {
        let (least, most) = MTU_RANGE.into_inner();
        return Err(format!("mtu is {mtu}; use {least} to {most}, or leave it out to take the uplink's"));
    }
    if settings.health_port == Some(0) {
        return Err("healthPort is 0; use 1 to 65535, or leave it out".into());
    }
    for range in &settings.load_balancer.addresses {
        if let Some(special) = range.special_part() {
            return Err(format!(
                "{range} in loadBalancer.addresses overlaps the reserved range {special}; \
                 use addresses that other hosts can reach"
            ));
        }
    }
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use podwire_model::settings::Routing;

    use super::*;

    fn read_text(text: impl AsRef<[u8]>) -> Result<Settings, String> {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("podwire.yaml");
        std::fs::write(&path, text).unwrap();
        read(&path).map_err(|error| error.to_string().replace(directory.path().to_str().unwrap(), ""))
    }

    #[test]
    fn yaml_and_json_say_the_same_and_the_rest_is_default() {
        let wanted = Settings { routing: Routing::Direct, mtu: Some(1400), ..Settings::default() };
        assert_eq!(read_text("routing: direct\nmtu: 1400\n").unwrap(), wanted);
        assert_eq!(read_text(r#"{"routing": "direct", "mtu": 1400}"#).unwrap(), wanted);
        assert_eq!(read_text(serde_json::to_string(&wanted).unwrap()).unwrap(), wanted);
        let windows = "\u{feff}routing: direct\r\nmtu: 1400\r\n".encode_utf16().flat_map(u16::to_le_bytes);
        assert_eq!(read_text(Vec::from_iter(windows)).unwrap(), wanted);
        assert_eq!(read_text("# nothing yet\n").unwrap(), Settings::default());
    }

    #[test]
    fn errors_name_the_file_the_place_and_the_cause() {
        let errors = [
            read_text("mtu: 1400\nrouting: ipip\n"),
            read_text("loadBalancer: {addresses: [127.0.0.0/24]}\n"),
            read_text("loadBalancer: {addresses: [192.0.2.9-192.0.2.1]}\n"),
            read_text("services:\n  enabeld: true\n"),
            read_text("noMasquerade:\n- 10.0.0.0/8\n- 10.0.0.0/33\n"),
            read_text("routing: [direct\n"),
            read_text("mtu: 100\n"),
            read_text("mtu: 1400\nmtu: 1300\n"),
            read_text(b"m\0t\0u\0"),
            read_text(" ".repeat(MAX_BYTES + 1)),
            read("/nowhere/podwire.yaml").map_err(|error| error.to_string()),
        ];
        insta::assert_snapshot!(errors.map(Result::unwrap_err).join("\n"));
    }
}
