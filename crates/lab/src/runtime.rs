//! The container runtime's part: calls to the CNI plugins that a node's agent has installed.

use std::fs;
use std::io::Write;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use podwire_kernel::netns::Netns;
use podwire_model::capabilities::{
    EGRESS_BANDWIDTH_ANNOTATION, HostPort, INGRESS_BANDWIDTH_ANNOTATION, parse_rate,
};
use podwire_model::{ObjectName, Printable};
use podwire_source::simulate::Pod;
use serde_json::{Map, Value, json};

use crate::agent::{Agent, CNI_BIN_DIR, CNI_CONF_DIR};
use crate::scratch::path_of;

/// What the pod asks for, by the name of the capability that a plugin must declare to be told.
pub type Capabilities = Map<String, Value>;

pub struct Sandbox<'a> {
    pub agent: &'a Agent,
    pub pod: &'a ObjectName,
    pub uid: &'a str,
    pub id: u64,
    pub netns: &'a Netns,
    pub capabilities: &'a Capabilities,
}

impl Sandbox<'_> {
    pub fn add(&self) -> Result<Vec<IpAddr>> {
        let added = self.plugins()?.into_iter().try_fold(Value::Null, |previous, mut plugin| {
            if !previous.is_null() {
                plugin["prevResult"] = previous;
            }
            anyhow::Ok(serde_json::from_slice(&self.call("ADD", &plugin)?)?)
        });
        let result = added.inspect_err(|_| drop(self.delete()))?;
        let address = |entry: &Value| Some(entry["address"].as_str()?.parse::<IpNet>().ok()?.addr());
        let addresses = result["ips"].as_array().and_then(|entries| entries.iter().map(address).collect());
        addresses.with_context(|| format!("the result of CNI ADD has no addresses: {result}"))
    }

    pub fn delete(&self) -> Result<()> {
        self.plugins()?.iter().rev().try_for_each(|plugin| self.call("DEL", plugin).map(drop))
    }

    /// Each plugin's configuration, from the list that a runtime would choose.
    fn plugins(&self) -> Result<Vec<Value>> {
        let file =
            configuration(self.agent).context("its node's agent has installed no CNI configuration")?;
        let list: Value = serde_json::from_slice(&fs::read(file)?)?;
        let mut plugins = list["plugins"].as_array().context("the CNI configuration has no plugins")?.clone();
        for plugin in &mut plugins {
            plugin["name"] = list["name"].clone();
            plugin["cniVersion"] = list["cniVersion"].clone();
            let mut declared = self.capabilities.clone();
            declared.retain(|name, _| plugin["capabilities"][name] == true);
            plugin["runtimeConfig"] = declared.into();
        }
        Ok(plugins)
    }

    fn call(&self, verb: &str, plugin: &Value) -> Result<Vec<u8>> {
        let binaries = self.agent.dir.join(CNI_BIN_DIR);
        let program = binaries.join(plugin["type"].as_str().context("a CNI plugin has no type")?);
        let (id, ObjectName { namespace, name }) = (format!("lab-{}", self.id), self.pod);
        let uid = self.uid;
        let arguments = format!(
            "IgnoreUnknown=1;K8S_POD_NAMESPACE={namespace};K8S_POD_NAME={name};K8S_POD_UID={uid};\
             K8S_POD_INFRA_CONTAINER_ID={id}"
        );
        let mut child = (self.agent.node.command(&program))
            .envs([
                ("CNI_COMMAND", verb),
                ("CNI_CONTAINERID", &id),
                ("CNI_IFNAME", "eth0"),
                ("CNI_ARGS", &arguments),
            ])
            .envs([("CNI_NETNS", path_of(self.netns)), ("CNI_PATH", binaries)])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))?;
        // If the plugin has hung up, its own words say more than the broken pipe.
        let _ = child.stdin.take().map(|mut input| input.write_all(plugin.to_string().as_bytes()));
        let output = child.wait_with_output()?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            bail!("CNI {verb} failed ({}): {}", output.status, Printable(said.trim()));
        }
        Ok(output.stdout)
    }
}

/// In containerd's spelling, and with its filler for a burst.
pub fn capabilities(pod: &Pod) -> Result<Capabilities> {
    let annotations = &pod.template.annotations;
    let mapping = |port: &HostPort| {
        json!({
            "HostPort": port.host_port, "ContainerPort": port.container_port, "Protocol": port.protocol.lowercase(),
            "HostIP": port.host_ip.map(|address| address.to_string()).unwrap_or_default(),
        })
    };
    let mut bandwidth = Map::new();
    for (key, way) in [(INGRESS_BANDWIDTH_ANNOTATION, "Ingress"), (EGRESS_BANDWIDTH_ANNOTATION, "Egress")] {
        let Some(text) = annotations.get(key) else { continue };
        let rate = parse_rate(text).with_context(|| {
            format!(
                "its annotation {key} is {}; write bits per second from 1k to 1P, as in 10M",
                Printable(text)
            )
        })?;
        bandwidth.extend([(format!("{way}Rate"), rate.into()), (format!("{way}Burst"), u32::MAX.into())]);
    }
    let mut all = Capabilities::from_iter([("io.kubernetes.cri.pod-annotations".into(), json!(annotations))]);
    let ports = &pod.template.host_ports;
    all.extend((!ports.is_empty()).then(|| ("portMappings".into(), ports.iter().map(mapping).collect())));
    all.extend((!bandwidth.is_empty()).then(|| ("bandwidth".into(), bandwidth.into())));
    Ok(all)
}

pub fn configuration(agent: &Agent) -> Option<PathBuf> {
    let files = fs::read_dir(agent.dir.join(CNI_CONF_DIR)).ok()?.flatten().map(|entry| entry.path());
    files.filter(|path| path.extension().is_some_and(|extension| extension == "conflist")).min()
}
