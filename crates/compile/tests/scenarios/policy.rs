//! What the gates of node-0's pod `web` say while the view of the cluster is partial or contradictory.

use podwire_compile::judge::{Attempt, judge};
use podwire_compile::{Admission, Compiler, PodList};
use podwire_model::ObjectName;
use podwire_model::gates::{Outcome, PolicyDelta};
use podwire_model::host::Attachment;
use podwire_model::http::Resource;
use podwire_model::http::policy::{Briefing, HttpPolicy, HttpRule, TcpPort};
use podwire_model::labels::{Labels, NAMESPACE_NAME, Requirement, Selector};
use podwire_model::policy::*;

use crate::support::*;

const WEB: &str = "10.244.0.2";

struct Agent(Compiler);

impl Agent {
    fn new(pod_list: PodList) -> Agent {
        let mut agent = Agent(Compiler::new("node-0".into(), Settings::default()));
        let labels = Labels::from_iter([(NAMESPACE_NAME, "default")]);
        agent.0.set_pod_list(pod_list);
        agent.put([
            node(0, |_| {}),
            node(1, |_| {}),
            Object::Namespace(Namespace { name: "default".into(), labels }),
        ]);
        agent
    }

    fn with_web(pod_list: PodList) -> Agent {
        let mut agent = Agent::new(pod_list);
        agent.0.set_attachments(&[web()]);
        agent.put([pod("web", "", |pod| pod.node = "node-0".into())]);
        agent
    }

    fn tell(&mut self, changes: impl IntoIterator<Item = Change>) -> PolicyDelta {
        for change in changes {
            self.0.apply_local(change.clone());
            self.0.apply(change);
        }
        self.0.compile().policy
    }

    fn put(&mut self, objects: impl IntoIterator<Item = Object>) -> PolicyDelta {
        self.tell(objects.into_iter().map(Change::Put))
    }

    fn admits(&self, client: &str) -> bool {
        let [client, server] = [client, WEB].map(|address| address.parse().unwrap());
        let attempt = Attempt { client, server, port: None, names: &[] };
        judge(&self.0.tables().policy, Direction::Ingress, &attempt).outcome == Outcome::Allowed
    }
}

fn web() -> Attachment {
    Attachment {
        container_id: "c".into(),
        interface: "eth0".into(),
        pod: Some(ObjectName::new("default", "web")),
        pod_uid: Some("web".into()),
        link: "pw0".into(),
        link_index: 7,
        mtu: 1450,
        addresses: list(WEB),
        ..Attachment::default()
    }
}

/// Labelled `app: NAME`.
fn pod(name: &str, addresses: &str, change: impl FnOnce(&mut Pod)) -> Object {
    let mut pod = Pod {
        name: ObjectName::new("default", name),
        uid: name.into(),
        labels: Labels::from_iter([("app", name)]),
        addresses: list(addresses),
        ..Pod::default()
    };
    change(&mut pod);
    Object::Pod(pod.into())
}

fn ingress(tier: Tier, effect: Effect, peer: Peer) -> Object {
    let name = ObjectName::new(if tier == Tier::Namespace { "default" } else { "" }, "in");
    let rule = Rule { effect, peers: vec![peer], ..Rule::default() };
    Object::Policy(Policy { name, tier, ingress: Some(vec![rule]), ..Policy::default() }.into())
}

fn app(name: &str) -> Peer {
    Peer::Pods(PodSelection {
        pods: Selector::from_iter([Requirement::equals("app", name)]),
        ..PodSelection::default()
    })
}

fn from_friends() -> Object {
    ingress(Tier::Namespace, Effect::Accept, app("friend"))
}

#[test]
fn f27_pol_13_19_a_stale_claim_or_a_host_network_pod_lends_no_rights() {
    let mut agent = Agent::with_web(PodList::Complete);
    agent.put([from_friends(), pod("friend", "10.244.1.5", |_| {})]);
    assert!(agent.admits("10.244.1.5"));
    assert!(agent.put([pod("younger", "10.244.1.5", |pod| pod.created = 1)]).narrows);
    assert!(!agent.admits("10.244.1.5"));
    assert!(
        !agent.put([pod("younger", "10.244.1.5", |pod| (pod.created, pod.terminating) = (1, true))]).narrows
    );
    assert!(agent.admits("10.244.1.5"));

    // In this node's range only the plugin's word counts.
    agent.put([pod("friend", "10.244.0.9", |_| {})]);
    assert!(!agent.admits("10.244.0.9"));
    agent.put([pod("friend", "192.168.0.11", |pod| pod.host_network = true)]);
    assert!(!agent.admits("192.168.0.11"));
}

#[test]
fn a_running_pod_keeps_its_gates_until_the_pods_are_listed_or_that_is_overdue() {
    let mut agent = Agent::with_web(PodList::Awaited);
    agent.put([ingress(Tier::Namespace, Effect::Accept, Peer::Nodes(Selector::default()))]);
    assert!(!agent.0.needs_pod_list() && agent.admits("10.244.1.1") && !agent.admits("10.244.1.5"));
    assert!(agent.put([from_friends()]).is_empty() && agent.0.needs_pod_list());

    agent.0.set_pod_list(PodList::Overdue);
    assert!(agent.put([pod("friend", "10.244.1.5", |_| {})]).narrows);
    assert!(agent.admits("10.244.1.5") && !agent.admits("10.244.1.1"));
    agent.put([ingress(Tier::Admin, Effect::Pass, app("unlisted"))]);
    assert!(!agent.admits("10.244.1.5"), "without the list, anyone could be the peer of that rule");
    agent.0.set_pod_list(PodList::Complete);
    agent.put([]);
    assert!(agent.admits("10.244.1.5"));
}

#[test]
fn pol_18_a_new_pod_is_held_until_all_that_its_policy_needs_is_known() {
    let mut agent = Agent::new(PodList::Awaited);
    agent.0.set_attachments(&[web()]);
    agent.put([from_friends(), pod("friend", "10.244.1.5", |_| {})]);
    assert_eq!(agent.0.admission(&web()), Admission::NeedsLabels(from_friends().reference()));
    let object = pod("web", "", |pod| pod.node = "node-0".into());
    agent.put([object.clone()]);
    assert_eq!(agent.0.admission(&web()), Admission::NeedsPodList);
    assert!(!agent.admits("10.244.1.5"));

    agent.0.set_pod_list(PodList::Complete);
    assert!(!agent.put([]).narrows, "it has no connections yet");
    assert!(agent.0.admission(&web()) == Admission::Granted && agent.admits("10.244.1.5"));
    assert!(agent.tell([Change::Remove(object.reference())]).is_empty(), "it keeps its policy to its end");
}

#[test]
fn only_what_can_forbid_a_connection_has_all_judged_again() {
    let mut agent = Agent::with_web(PodList::Complete);
    assert!(agent.put([from_friends()]).narrows);
    assert!(agent.put([pod("bystander", "10.244.1.4", |_| {})]).is_empty());
    assert!(agent.put([ingress(Tier::Admin, Effect::Deny, app("foe"))]).narrows);
    assert!(!agent.put([pod("friend", "10.244.1.5", |_| {})]).narrows);
    assert!(agent.put([pod("foe", "10.244.1.6", |_| {})]).narrows);
    assert!(agent.put([pod("friend", "", |_| {})]).narrows);
}

#[test]
fn a_policy_with_too_many_selectors_allows_nothing_and_spoils_no_other() {
    let mut agent = Agent::with_web(PodList::Complete);
    let huge = |selectors: usize| {
        let rule =
            Rule { peers: (0..selectors).map(|it| app(&format!("p{it}"))).collect(), ..Rule::default() };
        let name = ObjectName::new("default", "huge");
        Object::Policy(Policy { name, ingress: Some(vec![rule]), ..Policy::default() }.into())
    };
    agent.put([
        from_friends(),
        huge(999),
        pod("friend", "10.244.1.5", |_| {}),
        pod("p0", "10.244.1.6", |_| {}),
    ]);
    assert!(agent.admits("10.244.1.6") && problems(agent.0.tables()).is_empty());
    agent.put([huge(1000)]);
    assert!(agent.admits("10.244.1.5") && !agent.admits("10.244.1.6"));
    assert_eq!(agent.0.tables().policy.groups.len(), 1);
    assert!(problems(agent.0.tables())[0].starts_with("huge TooManyRules: with its 1000 ingress selectors"));
}

#[test]
fn selectors_and_port_names_add_up_and_do_not_multiply() {
    let mut agent = Agent::with_web(PodList::Complete);
    let names = || (0..50).map(|it| format!("p{it}"));
    let ports = names().map(|name| Port::Named(PortName { name: name.into(), protocol: None })).collect();
    let rule = Rule { peers: names().map(|name| app(&name)).collect(), ports, ..Rule::default() };
    let name = ObjectName::new("default", "out");
    agent.put([Object::Policy(Policy { name, egress: Some(vec![rule]), ..Policy::default() }.into())]);
    assert_eq!(agent.0.tables().policy.groups.len(), 51);
}

fn guarding(name: &str, peers: Vec<Peer>) -> Object {
    let policy = HttpPolicy {
        name: ObjectName::new("default", name),
        ports: Some(vec![TcpPort::Number(80)]),
        rules: vec![HttpRule { peers, ..HttpRule::default() }],
        ..HttpPolicy::default()
    };
    Object::Http(Resource::Policy(policy).into())
}

#[test]
fn an_http_policy_holds_a_new_pod_until_its_labels_and_its_clients_are_known() {
    let (mut agent, policy) = (Agent::new(PodList::Awaited), guarding("http", vec![app("friend")]));
    agent.0.set_attachments(&[web()]);
    agent.put([policy.clone()]);
    assert_eq!(agent.0.admission(&web()), Admission::NeedsLabels(policy.reference()));
    agent.put([pod("web", "", |pod| pod.node = "node-0".into())]);
    assert_eq!((agent.0.admission(&web()), agent.admits("10.244.1.5")), (Admission::NeedsPodList, false));
    agent.0.set_pod_list(PodList::Complete);
    agent.put([pod("friend", "10.244.1.5", |_| {})]);
    assert_eq!(agent.0.admission(&web()), Admission::Granted);

    let told = Briefing::of(&agent.0.tables().policy, 0).into_tables();
    let server = format!("{WEB}:80").parse().unwrap();
    let judge =
        |client: &str| told.judge_request(client.parse().unwrap(), server, "GET", "/").unwrap().outcome;
    assert_eq!(["10.244.1.5", "10.244.1.6"].map(judge), [Outcome::Allowed, Outcome::Denied]);
    agent.tell([Change::Remove(policy.reference())]);
    assert_eq!(agent.0.tables().policy, Default::default());
}

#[test]
fn an_http_policy_with_too_many_selectors_allows_nothing_and_leaves_the_others_alone() {
    let mut agent = Agent::with_web(PodList::Complete);
    let large = guarding("large", (0..=1000).map(|it| app(&it.to_string())).collect());
    agent.put([large.clone(), guarding("small", vec![app("friend")])]);
    let tables = agent.0.tables();
    let guard = tables.policy.guard(format!("{WEB}:80").parse().unwrap()).unwrap();
    assert_eq!((guard.policies.len(), guard.permits.len(), tables.policy.groups.len()), (2, 1, 1));
    assert_eq!(tables.problems[&large.reference()][0].reason, "TooManyRules");
}
