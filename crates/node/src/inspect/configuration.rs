//! CNI configuration files, as a runtime chooses and parses them. Only names are taken from a file,
//! because some plugins keep tokens and keys there.

use std::io::ErrorKind;

use podwire_model::inspection::{ConfigurationFile, ConfigurationFolder, Network, Plugin, Seen};
use serde_json::Value;

use super::files::Place;

/// Runtimes use only the first.
const MOST_FILES: usize = 64;

pub fn folder(place: &Place) -> ConfigurationFolder {
    ConfigurationFolder { path: place.name(), files: files(place) }
}

fn files(folder: &Place) -> Seen<Vec<ConfigurationFile>> {
    let is_read = |name: &String| {
        [".conf", ".conflist", ".json"].iter().any(|ending| name.ends_with(ending))
            && !folder.join(name).here().is_dir()
    };
    let file = |name: String| {
        let place = folder.join(&name);
        let network = match place.read() {
            // That says nothing of the runtime, which is root.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(place.unreadable(&error)),
            Err(error) => Err(format!("it cannot be read: {error}")),
            Ok(bytes) => parse(&name, &bytes),
        };
        Ok(ConfigurationFile { name, network })
    };
    folder.list()?.into_iter().filter(is_read).take(MOST_FILES).map(file).collect()
}

pub fn parse(file: &str, bytes: &[u8]) -> Result<Network, String> {
    if bytes.trim_ascii().is_empty() {
        return Err("it is empty".into());
    }
    if bytes.starts_with("\u{feff}".as_bytes()) {
        return Err("it starts with a byte order mark".into());
    }
    // Go reads bytes that are not UTF-8 as the replacement character.
    let document: Value = serde_json::from_str(&String::from_utf8_lossy(bytes))
        .map_err(|error| format!("it is not JSON: {error}"))?;
    let is_list = file.ends_with(".conflist");
    let plugins = match (is_list, document["plugins"].as_array()) {
        (true, Some(plugins)) if !plugins.is_empty() => &plugins[..],
        (true, _) if document["type"].is_string() => {
            return Err("it holds a single plugin, so its name must end in .conf".into());
        }
        (true, _) => return Err("it has no \"plugins\"".into()),
        (false, Some(_)) if !document["type"].is_string() => {
            return Err("it holds a list of plugins, so its name must end in .conflist".into());
        }
        (false, _) => std::slice::from_ref(&document),
    };
    let typed =
        |(index, entry)| plugin(entry).ok_or_else(|| format!("its plugin {} has no \"type\"", index + 1));
    Ok(Network {
        plugins: plugins.iter().enumerate().map(typed).collect::<Result<_, _>>()?,
        name: word(&document["name"]).ok_or("it has no \"name\"")?,
    })
}

fn plugin(entry: &Value) -> Option<Plugin> {
    let capabilities = entry["capabilities"].as_object().into_iter().flatten();
    Some(Plugin {
        kind: word(&entry["type"])?,
        ipam: word(&entry["ipam"]["type"]),
        capabilities: capabilities.filter(|(_, on)| **on == true).map(|(name, _)| name.clone()).collect(),
    })
}

fn word(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(|text| text.chars().take(255).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rt_1_a_file_is_refused_for_the_reason_that_a_runtime_has() {
        let (single, list) =
            (r#"{"name": "n", "type": "ptp"}"#, r#"{"name": "n", "plugins": [{"type": "ptp"}]}"#);
        assert_eq!(parse("a.conf", single.as_bytes()), parse("a.conflist", list.as_bytes()));
        for (file, text, cause) in [
            ("a.conf", list, "must end in .conflist"),
            ("a.conflist", single, "must end in .conf"),
            ("a.conflist", " \n", "it is empty"),
            ("a.conflist", "\u{feff}{}", "byte order mark"),
            ("a.conflist", "[]", "no \"plugins\""),
            ("a.conflist", r#"{"name": "n", "plugins": [{"type": "ptp"}, 7]}"#, "plugin 2 has no \"type\""),
            ("a.json", r#"{"type": "ptp"}"#, "no \"name\""),
            ("a.conf", "{\n\"token\": hunter2}", "at line 2 column 10"),
            ("a.conf", &"[".repeat(100_000), "recursion limit"),
        ] {
            let said = parse(file, text.as_bytes()).unwrap_err();
            assert!(said.contains(cause) && !said.contains("hunter2"), "{said}");
        }
    }
}
