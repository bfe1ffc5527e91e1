//! Traffic goes on while parts of the cluster do not.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use ipnet::IpNet;
use podwire_e2e::eventually;
use serde_json::json;

use crate::dns;
use crate::objects::{self, NAMESPACE};
use crate::policy::{install_definition, policy, tidily};
use crate::probe::{self, Host, PORTS, Protocol};
use crate::world::{self, World};

/// Something that a host does over and over, and that must never fail.
struct Habit<'a> {
    host: &'a Host,
    what: String,
    step: Box<dyn FnMut() -> Result<()> + Send + 'a>,
}

/// Keeps up every habit from before `event` until after it.
fn throughout(habits: Vec<Habit>, event: impl FnOnce() -> Result<()>) -> Result<()> {
    let over = &AtomicBool::new(false);
    let keep_up = |mut habit: Habit| -> Result<()> {
        habit.host.network.enter()?;
        for round in 1.. {
            let last = over.load(Ordering::Relaxed);
            (habit.step)().with_context(|| format!("{}: {}, round {round}", habit.host.name, habit.what))?;
            if last {
                break;
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = habits.into_iter().map(|habit| scope.spawn(move || keep_up(habit))).collect();
        let outcome = event();
        over.store(true, Ordering::Relaxed);
        let ends =
            threads.into_iter().map(|thread| thread.join().unwrap_or_else(|_| Err(anyhow!("panicked"))));
        let failures: Vec<String> = ends.filter_map(Result::err).map(|error| format!("{error:#}")).collect();
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        outcome
    })
}

/// An open connection on every kind of path, and new ones on the same paths.
fn traffic(world: &World) -> Result<Vec<Habit<'_>>> {
    let service = world.web_service()?;
    let mut habits = Vec::new();
    for (family, protocol) in
        [0, 1].into_iter().flat_map(|family| Protocol::BOTH.map(|protocol| (family, protocol)))
    {
        for (host, to) in [
            (&world.client, (world.web[1].addresses[family], PORTS[0])),
            (&world.client, (service.cluster_ips()[family], 80)),
            (&world.client, (world.outside.addresses[family], PORTS[0])),
            (&world.nodes[1], (service.cluster_ips()[family], 80)),
            (&world.outside, (world.nodes[2].addresses[family], service.node_port(protocol)?)),
        ] {
            let mut connection = host.connect(protocol, to)?;
            let first = connection.ask().with_context(|| format!("{} to {protocol:?} {to:?}", host.name))?;
            let mut round = 0;
            let step = move || {
                let answer = connection.ask().context("the open connection")?;
                ensure!(answer == first, "the connection moved from {first:?} to {answer:?}");
                round += 1;
                if round % 5 == 0 {
                    probe::ask(protocol, to.into()).context("a new connection")?;
                }
                Ok(())
            };
            habits.push(Habit { host, what: format!("{protocol:?} {to:?}"), step: Box::new(step) });
        }
    }
    Ok(habits)
}

/// A pod on every node asks for a cluster name and an outside name.
fn lookups(world: &World) -> Vec<Habit<'_>> {
    let questions = [("kubernetes.default.svc.cluster.local", "10.96.0.1"), ("www.example", "203.0.113.7")];
    let habits = world.web.iter().flat_map(|host| {
        questions.map(|(name, address)| {
            let step = move || {
                let reply = dns::query(Protocol::Udp, name, "A")?;
                ensure!(dns::data(&reply.answers) == [address], "the answer is {reply}");
                Ok(())
            };
            Habit { host, what: format!("looking up {name}"), step: Box::new(step) }
        })
    });
    habits.collect()
}

/// The client keeps its habits. Only a list of all pods tells an agent which it may reach.
fn confine_client(world: &World) -> Result<Habit<'_>> {
    let outside = world.outside.addresses.iter().map(|&it| json!({"ipBlock": {"cidr": IpNet::from(it)}}));
    let to = Vec::from_iter(outside.chain([json!({"podSelector": {"matchLabels": {"app": "web"}}})]));
    let ports = ["TCP", "UDP"].map(|protocol| json!({"port": PORTS[0], "protocol": protocol}));
    let spec =
        json!({"podSelector": {"matchLabels": {"app": "client"}}, "egress": [{"to": to, "ports": ports}]});
    world.cluster.apply(&[policy(Some(NAMESPACE), "confine", spec)])?;
    let server = world.web[1].addresses[0];
    let step = move || {
        ensure!(!probe::connects_soon((server, PORTS[1]).into()), "it connects");
        Ok(())
    };
    eventually(120, "the policy", || world.client.network.run(step))?;
    world.client.expect(Protocol::Tcp, (server, PORTS[0]), &["web-2"])?;
    Ok(Habit { host: &world.client, what: "a forbidden connection".into(), step: Box::new(step) })
}

pub fn f37_svc_28_killing_every_agent_breaks_nothing_under_policy_and_slow_lists(
    world: &World,
) -> Result<()> {
    let (cluster, killed) = (&world.cluster, world.agents()?);
    ensure!(killed.len() == world.nodes.len(), "the agents are {killed:?}");
    let tc = |words: &str| cluster.exec("control", &["sh", "-c", &format!("tc qdisc {words}")]);
    tidily(world, || {
        let forbidden = confine_client(world)?;
        let mut habits = traffic(world)?;
        habits.push(forbidden);
        // The lists then end seconds apart.
        tc("add dev eth0 root tbf rate 400kbit burst 4k limit 1m")?;
        let outcome = throughout(habits, || {
            for (node, container, _) in &killed {
                cluster.exec(
                    node,
                    &["ctr", "-n", "k8s.io", "tasks", "kill", "--signal", "SIGKILL", container],
                )?;
            }
            eventually(120, "new agents", || {
                let agents = world.agents()?;
                let new = agents.iter().filter(|agent| agent.2 && !killed.contains(agent)).count();
                ensure!(new == killed.len(), "the agents are {agents:?}");
                Ok(())
            })
        });
        tc("delete dev eth0 root").and(outcome)
    })
}

pub fn f38_a_silent_api_connection_is_reported_and_replaced(world: &World) -> Result<()> {
    let (cluster, node, agents) = (&world.cluster, &world.nodes[0], world.agents()?);
    let sockets =
        cluster.exec(&node.name, &["ss", "-Htnp", "state", "established", "dport", "=", ":6443"])?;
    let of_agent = sockets.lines().filter(|line| line.contains("podwire"));
    let ports =
        Vec::from_iter(of_agent.filter_map(|line| line.split_whitespace().nth(2)?.rsplit(':').next()));
    ensure!(!ports.is_empty(), "the agent has none of these connections:\n{sockets}");
    let (address, ports) = (node.addresses[0], ports.join(", "));
    // New connections fail too at first, or the agent would be stale for only a moment.
    let silence = format!(
        "table ip silence {{
            chain new {{ type filter hook input priority 0; ip saddr {address} tcp dport 6443 tcp flags syn drop; }}
            chain from {{ type filter hook input priority 0; ip saddr {address} tcp sport {{ {ports} }} drop; }}
            chain towards {{ type filter hook output priority 0; ip daddr {address} tcp dport {{ {ports} }} drop; }}
        }}"
    );
    let expect_stale = |value: u8| {
        let page = cluster.exec(&node.name, &["curl", "-s", "--noproxy", "*", "127.0.0.1:10249/metrics"])?;
        ensure!(page.contains(&format!("\npodwire_source_stale {value}\n")), "it is not {value}");
        Ok(())
    };
    let service = world.expose("unheard", json!({"ports": [objects::port(Protocol::Tcp, 80)]}))?;
    let lead_to = |pod: &Host| {
        let (port, endpoint) =
            (json!({"name": "tcp", "port": PORTS[0]}), json!({"addresses": [pod.addresses[0]]}));
        cluster.apply(&[objects::slice(NAMESPACE, "unheard", "unheard", "IPv4", &[port], &[endpoint])])
    };
    let expect = |pod| world.client.expect(Protocol::Tcp, (service.cluster_ips()[0], 80), &[pod]);
    lead_to(&world.web[1]).and_then(|()| expect("web-2"))?;

    let outcome = throughout(traffic(world)?, || {
        cluster.exec("control", &["nft", &silence])?;
        let began = Instant::now();
        lead_to(&world.web[2])?;
        eventually(60, "podwire_source_stale", || expect_stale(1))?;
        let noticed = began.elapsed();
        expect("web-2")?;
        cluster.exec("control", &["nft", "delete chain ip silence new"])?;
        expect("web-3")?;
        eventually(60, "podwire_source_stale", || expect_stale(0))?;
        let took = began.elapsed();
        eprint!("(stale after {noticed:.0?}, caught up after {took:.0?}) ");
        ensure!(took < Duration::from_secs(60), "the watches were replaced after {took:?}");
        Ok(())
    });
    cluster.exec("control", &["nft", "delete table ip silence"]).and(outcome)?;
    ensure!(world.agents()? == agents, "an agent restarted, or is no longer ready");
    cluster.kubectl(&["-n", NAMESPACE, "delete", "service/unheard", "endpointslice/unheard"]).map(drop)
}

pub fn f25_no_lookup_fails_in_a_rolling_restart(world: &World) -> Result<()> {
    let old = world.agents()?;
    throughout(lookups(world), || {
        world.cluster.kubectl(&["-n", "kube-system", "rollout", "restart", "daemonset/podwire-agent"])?;
        world::wait_for_agents(&world.cluster)
    })?;
    ensure!(world.agents()?.iter().all(|agent| !old.contains(agent)), "an agent was not restarted");
    Ok(())
}

pub fn other_values_are_rolled_out_under_traffic(world: &World) -> Result<()> {
    let values = ["--set=routing=direct", "--set=fastPath=false", "--set=dns.podRecords=verified"];
    let mut habits = traffic(world)?;
    habits.extend(lookups(world));
    throughout(habits, || {
        world.upgrade(&values)?;
        let route =
            world.cluster.exec("node1", &["ip", "route", "get", &world.web[1].addresses[0].to_string()])?;
        ensure!(route.contains("dev eth0"), "the route to node2's pods is {route}");
        let pod = world.client.addresses[0];
        let name = |address: &str| format!("{}.e2e.pod.cluster.local", address.replace('.', "-"));
        dns::expect(&world.web[1], &name(&pod.to_string()), "A", &[pod])?;
        dns::expect(&world.web[1], &name("10.1.2.3"), "A", &[""; 0])?;
        world.upgrade(&[])
    })
}

/// Denies the second port of these addresses, and waits until that holds for the client.
fn forbid(world: &World, addresses: &[IpAddr]) -> Result<()> {
    let networks: Vec<String> =
        addresses.iter().map(|it| format!("{it}/{}", if it.is_ipv4() { 32 } else { 128 })).collect();
    let protocols = json!([{"tcp": {"destinationPort": {"number": PORTS[1]}}}]);
    let egress = json!([{"action": "Deny", "to": [{"networks": networks}], "protocols": protocols}]);
    let spec = json!({"tier": "Admin", "priority": 1, "subject": {"namespaces": {}}, "egress": egress});
    world.cluster.apply(&[policy(None, "forbid", spec)])?;
    eventually(120, "the policy", || {
        let connects = |&address: &IpAddr| world.client.connect(Protocol::Tcp, (address, PORTS[1])).is_ok();
        ensure!(!addresses.iter().any(connects), "the client still connects");
        Ok(())
    })
}

pub fn api_1_the_api_server_may_stop_and_return(world: &World) -> Result<()> {
    let (cluster, agents) = (&world.cluster, world.agents()?);
    let mut habits = traffic(world)?;
    habits.extend(lookups(world));
    let forbidden = (world.outside.addresses[0], PORTS[1]).into();
    let step = move || {
        ensure!(!probe::connects_soon(forbidden), "it connects");
        Ok(())
    };
    habits.push(Habit { host: &world.client, what: "a forbidden connection".into(), step: Box::new(step) });
    tidily(world, || {
        install_definition(world)?;
        forbid(world, &[world.outside.addresses[0]])?;
        throughout(habits, || {
            cluster.stop("control", "kube-apiserver", "KILL")?;
            thread::sleep(Duration::from_secs(3));
            cluster.start("control", "kube-apiserver", &[])?;
            eventually(120, "the API server", || cluster.kubectl(&["get", "--raw=/readyz"]))?;
            forbid(world, &world.outside.addresses)
        })
    })?;

    // With a slice of its own, the Service does not wait for the controllers to come back too.
    let service = world.expose("afterwards", json!({"ports": [objects::port(Protocol::Tcp, 80)]}))?;
    let (port, endpoint) =
        (json!({"name": "tcp", "port": PORTS[0]}), json!({"addresses": [world.web[1].addresses[0]]}));
    cluster.apply(&[objects::slice(NAMESPACE, "afterwards", "afterwards", "IPv4", &[port], &[endpoint])])?;
    for pod in &world.web {
        pod.expect(Protocol::Tcp, (service.cluster_ips()[0], 80), &["web-2"])?;
        dns::await_addresses(pod, "afterwards.e2e.svc.cluster.local", &service.cluster_ips())?;
    }
    ensure!(world.agents()? == agents, "an agent restarted, or is no longer ready");
    Ok(())
}
