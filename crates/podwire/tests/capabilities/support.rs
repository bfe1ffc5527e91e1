//! Pods that ask for something, and a meter.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::thread;
use std::time::{Duration, Instant};

use podwire_lab::{Host, Lab, Signal};
use podwire_model::Family;
use podwire_model::control::{Reply, Request};
use podwire_model::report::PodReport;

use crate::traffic::{listen, tcp_pair};

pub const TEN_MEGABITS_EACH_WAY: &str =
    "kubernetes.io/ingress-bandwidth: 10M, kubernetes.io/egress-bandwidth: 10M";

/// A pod on node 0 that answers on 8080. `mapping` is added to its TCP and its UDP port, as in `hostPort: 80`.
pub fn asking(name: &str, annotations: &str, mapping: &str) -> String {
    let metadata = format!("{{name: {name}, labels: {{app: {name}}}, annotations: {{{annotations}}}}}");
    let ports = ["TCP", "UDP"]
        .map(|protocol| format!("{{containerPort: 8080, protocol: {protocol}, {mapping}}}"))
        .join(", ");
    format!(
        "---\n{{kind: Pod, metadata: {metadata}, spec: {{nodeName: node-0, containers: [{{name: c, ports: [{ports}]}}]}}}}\n"
    )
}

pub fn report(lab: &Lab, pod: &str) -> PodReport {
    let Ok(Reply::Pods(pods)) = lab.ask(0, Request::Pods) else { panic!("the agent lists no pods") };
    pods.into_iter().find(|it| it.attachment.pod.as_ref().is_some_and(|name| name.name == pod)).unwrap()
}

/// Of node 0. `meanwhile` runs while it has no agent.
pub fn restart_agent(lab: &Lab, meanwhile: impl FnOnce()) {
    lab.kill_agent(0, Signal::SIGKILL).unwrap();
    meanwhile();
    lab.start_agent(0).unwrap();
}

/// What a new TCP connection delivers in its first three seconds, in Mbit/s.
pub fn rate(from: &Host, to: &Host, family: Family) -> f64 {
    let listener = listen(to, 0);
    let address = SocketAddr::new(to.address(family), listener.local_addr().unwrap().port());
    let (near, far) = tcp_pair(from, address, &listener);
    thread::scope(|scope| {
        let start = Instant::now();
        scope.spawn(|| while (&near).write_all(&[0; 64 * 1024]).is_ok() {});
        let (mut buffer, mut bytes) = (vec![0; 1 << 20], 0);
        while start.elapsed() < Duration::from_secs(3) {
            bytes += (&far).read(&mut buffer).unwrap();
        }
        let seconds = start.elapsed().as_secs_f64();
        near.shutdown(Shutdown::Both).unwrap();
        // Closing would otherwise go on sending what is buffered, into the next measurement.
        socket2::SockRef::from(&near).set_linger(Some(Duration::ZERO)).unwrap();
        bytes as f64 * 8.0 / 1e6 / seconds
    })
}

/// Measures all paths at once, which must share no bucket. A machine that stalls can only lower a rate, so a
/// low one is measured again, and a high one fails at once.
pub fn assert_ten_megabits(paths: &[(&Host, &Host, Family)]) {
    let hold = |&(from, to, family): &(&Host, &Host, Family)| {
        let path = format!("{} to {} over {family}", from.name, to.name);
        let measure = |_| {
            let rate = rate(from, to, family);
            println!("{path}: {rate:.2} Mbit/s");
            assert!(rate <= 11.0, "{path} is not limited");
            rate >= 9.0
        };
        assert!((0..5).any(measure), "{path} stays below its limit");
    };
    thread::scope(|scope| paths.iter().for_each(|path| _ = scope.spawn(move || hold(path))));
}
