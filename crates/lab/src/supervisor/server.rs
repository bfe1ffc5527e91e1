//! The supervisor's own side.

use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::{process, thread};

use anyhow::{Context, Result, anyhow};
use podwire_model::{Printable, Protocol};
use podwire_source::manifests;
use podwire_source::simulate::Applied;
use serde::Serialize;
use serde_json::{Value, json};

use super::enter::{Place, Processes};
use super::protocol::{self, Plan, Request, Stay, receive, send};
use crate::{Lab, Signal};

struct Supervisor {
    lab: Lab,
    processes: Processes,
    listener: UnixListener,
}

/// The body of `podwire lab supervise`, whose standard input is a socket to `podwire lab up`.
pub fn serve() -> Result<()> {
    // The end of the terminal that started the lab is not the lab's end.
    let _ = nix::unistd::setsid();
    let starter = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut from_starter = BufReader::new(starter.try_clone()?);
    let plan = receive(&mut from_starter).context("this command is for `podwire lab up` to run")?;
    thread::spawn(move || {
        if receive::<Stay>(&mut from_starter).is_err() {
            process::exit(1);
        }
    });
    let (supervisor, applied) = match Supervisor::start(plan) {
        Ok(started) => started,
        Err(error) => return reply::<()>(&starter, Err(error)),
    };
    reply(&starter, Ok(applied))?;
    // A thread each, so that `down` need not wait for a long `apply`.
    thread::scope(|scope| {
        for stream in supervisor.listener.incoming().flatten() {
            if protocol::trusted_peer(&stream).is_some() {
                let supervisor = &supervisor;
                scope.spawn(move || supervisor.attend(&stream));
            }
        }
    });
    Ok(())
}

fn reply<T: Serialize>(stream: &UnixStream, outcome: Result<T>) -> Result<()> {
    send(stream, &outcome.map_err(|error| format!("{error:#}")))
}

impl Supervisor {
    fn start(Plan { name, nodes, families, settings, inputs }: Plan) -> Result<(Supervisor, Applied)> {
        let listener =
            UnixListener::bind_addr(&protocol::address(&name)?).map_err(|error| match error.kind() {
                io::ErrorKind::AddrInUse => anyhow!(
                    "the lab {name} is up already; change it with `podwire lab apply`, remove it with \
                 `podwire lab down`, or give this one another --name"
                ),
                _ => error.into(),
            })?;
        let manifests = manifests::parse(&inputs)?;
        let binary = Path::new("/proc/self/exe");
        let lab = Lab::builder(binary).nodes(nodes).families(&families).settings(settings).start_hosts()?;
        let mut applied = lab.accept(&manifests)?;
        for protocol in [Protocol::Tcp, Protocol::Udp] {
            lab.outside().respond(protocol, 80)?;
        }
        applied.warnings.extend(lab.start_cluster()?);
        Ok((Supervisor { lab, processes: Processes::start(binary)?, listener }, applied))
    }

    fn attend(&self, stream: &UnixStream) -> Result<()> {
        let request = receive(&mut BufReader::new(stream));
        let last = matches!(request, Ok(Request::Down));
        let replied = reply(stream, request.map_err(Into::into).and_then(|request| self.answer(request)));
        if last {
            process::exit(0);
        }
        replied
    }

    fn answer(&self, request: Request) -> Result<Value> {
        let (lab, nodes) = (&self.lab, self.lab.nodes());
        if matches!(request, Request::Apply(_) | Request::Delete { .. }) {
            lab.revive_agents()?;
        }
        Ok(match request {
            Request::Apply(inputs) => json!(lab.apply_manifests(&protocol::parse(&inputs)?)?),
            Request::Delete { kind, name } => lab.delete(&kind, &name).map(|()| Value::Null)?,
            Request::Describe => json!(lab.describe()),
            Request::Facts => json!(lab.facts()),
            Request::Log(name) if name == "ingress" => json!(lab.ingress_log()),
            Request::Log(name) => {
                let unknown = || format!("the lab has no node {}; its first is node-0", Printable(&name));
                let node = nodes.iter().position(|node| node.name == name).with_context(unknown)?;
                json!(lab.agent_log(node) + &lab.guard_log(node))
            }
            Request::Place(name) => {
                let (host, names) = lab.find(&name)?;
                json!(Place::new(&host, &names, &self.processes))
            }
            Request::Sockets => nodes
                .iter()
                .enumerate()
                .map(|(index, node)| json!([node.name, lab.agent_socket(index)]))
                .collect(),
            // Only processes need ending by hand, so that they are gone when `down` returns.
            Request::Down => {
                (0..nodes.len()).for_each(|node| drop(lab.kill_agent(node, Signal::SIGKILL)));
                (0..nodes.len()).for_each(|node| drop(lab.kill_guard(node, Signal::SIGKILL)));
                let _ = lab.kill_ingress(Signal::SIGKILL);
                self.processes.end();
                Value::Null
            }
        })
    }
}
