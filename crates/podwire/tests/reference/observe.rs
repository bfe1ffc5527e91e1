//! What plugins have made of the host and its pods, as lines, without what is drawn by lot.

use serde_json::Value;

use crate::site::sh;

/// How the MAC addresses start that the tests ask for.
const CHOSEN_MAC: &str = "02:00:00:00:00:";

/// Blanks the names of veths, and the MAC addresses that nobody chose.
pub fn steady(text: &str) -> String {
    let is_mac = |word: &str| word.len() == 17 && word.split(':').all(|part| part.len() == 2);
    let blank = |piece: &str| {
        let word = piece.trim_end_matches(|c| !is_in_word(c));
        match word {
            _ if word.starts_with("veth") && word.len() > 8 => piece.replace(word, "VETH"),
            _ if is_mac(word) && !word.starts_with(CHOSEN_MAC) => piece.replace(word, "MAC"),
            _ => piece.to_owned(),
        }
    };
    text.split_inclusive(|c| !is_in_word(c)).map(blank).collect()
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == ':'
}

/// Links, addresses and routes. `ip` is that program with its option for the namespace.
pub fn network(ip: &str) -> Vec<String> {
    let printed =
        sh(&format!("printf '%s\\n' address 'route show table all' | {ip} -json -details -batch -"));
    let mut lists =
        serde_json::Deserializer::from_str(&printed).into_iter::<Vec<Value>>().map(Result::unwrap);
    let mut lines = Vec::new();
    for link in lists.next().unwrap() {
        let flags = ["UP", "PROMISC"].map(|flag| link["flags"].as_array().unwrap().contains(&flag.into()));
        let (kind, port) = (&link["linkinfo"]["info_kind"], &link["linkinfo"]["info_slave_data"]);
        let described = members(&link, &["ifname", "mtu", "master", "address"]);
        lines.push(format!("{kind} {described} {flags:?} {}", members(port, &["hairpin", "isolated"])));
        for address in
            link["addr_info"].as_array().unwrap().iter().filter(|address| address["scope"] != "link")
        {
            lines.push(format!(
                "{} has {}",
                link["ifname"],
                members(address, &["local", "prefixlen", "broadcast"])
            ));
        }
    }
    let is_chosen = |route: &&Value| route["table"] != "local" && route["dst"] != "fe80::/64";
    let keys = ["dst", "gateway", "dev", "metric", "table", "scope", "protocol", "nexthops"];
    lines.extend(lists.next().unwrap().iter().filter(is_chosen).map(|route| members(route, &keys)));
    let mut lines: Vec<_> = lines.iter().map(|line| steady(line)).collect();
    lines.sort();
    lines
}

fn members(object: &Value, keys: &[&str]) -> String {
    let present = keys.iter().filter_map(|&key| Some(format!("{key}={}", object.get(key)?)));
    present.collect::<Vec<_>>().join(" ")
}

/// The host's rules, sysctls, queues and reservations.
pub fn host() -> Vec<String> {
    let script = r#"
        for tables in iptables ip6tables; do $tables-save -t nat | grep '^-A\|^:CNI' | sort -s -k1,2; done
        cd /proc/sys/net; grep -H . ipv4/ip_forward ipv6/conf/all/forwarding
        grep -l 1 ipv4/conf/*/route_localnet || true
        tc qdisc | grep -o 'tbf .* rate [^ ]*' | sed 's/ root.* rate//' | sort
        grep -rs . /var/lib/cni/networks | sort"#;
    sh(script).lines().map(steady).chain(network("ip")).collect()
}
