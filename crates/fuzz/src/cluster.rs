//! Kubernetes objects, on their whole way to Tables and findings. What a parser lets through must not trip
//! whoever comes after it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use podwire_compile::Compiler;
use podwire_compile::http::HttpCompiler;
use podwire_diagnose::Cluster;
use podwire_diagnose::doctor::{self, Observed};
use podwire_diagnose::reach::{self, Reach};
use podwire_diagnose::why::{Inquiry, Question, Transport, Witness};
use podwire_model::Kind;
use podwire_model::cluster::Change;
use podwire_model::facts::Facts;
use podwire_model::http::HttpTables;
use podwire_model::settings::Settings;
use podwire_model::tables::Tables;
use podwire_source::manifests::{self, Input};
use podwire_source::{api, survey, wire};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::assert_one_line;
use crate::inputs::files;

const BASE: &str = "fuzz/samples/objects/base.yaml";

fn input(bytes: &[u8]) -> Input {
    Input::new("input", String::from_utf8_lossy(bytes))
}

pub fn manifest_files() -> Vec<Vec<u8>> {
    let more = ["podwire/tests/reach/shop.yaml", "source/tests/scenarios/kubectl_dump.yaml"].map(files);
    // A scenario's first step ends where its expectations begin.
    let first_step = |file: Vec<u8>| input(&file).text.split("#>").next().unwrap().into();
    files("fuzz/samples/objects").into_iter().chain(more.concat()).map(first_step).collect()
}

/// What `doctor -f`, `reach -f` and `why -f` do.
pub fn manifests(bytes: &[u8]) -> bool {
    let read = survey::from_inputs(&[input(bytes)]);
    let Ok(facts) = read.inspect_err(|errors| errors.0.iter().for_each(assert_one_line)) else {
        return false;
    };
    facts.warnings.iter().for_each(assert_one_line);
    diagnose(facts, &Observed::default());
    true
}

pub fn bundle(bytes: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Bundle {
        facts: Facts,
        observed: Observed,
    }
    serde_json::from_slice(bytes).map(|Bundle { facts, observed }| diagnose(facts, &observed)).is_ok()
}

fn diagnose(facts: Facts, observed: &Observed) {
    Reach::of(facts.clone(), reach::Options::default(), &|_| true);
    let cluster = Cluster::new(facts);
    doctor::diagnose(Some(&cluster), observed);
    for (from, to) in [("shop/web-0", "web.shop:80"), ("outside", "http://shop.example/cart")] {
        ask(&cluster, from, to);
    }
}

/// The two arguments of `why`.
pub fn question(bytes: &[u8]) -> bool {
    static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
        let inputs = Vec::from_iter(files("fuzz/samples/objects").iter().map(|file| input(file)));
        Cluster::new(survey::from_inputs(&inputs).unwrap())
    });
    String::from_utf8_lossy(bytes).split_once(' ').is_some_and(|(from, to)| ask(&CLUSTER, from, to))
}

fn ask(cluster: &Cluster, from: &str, to: &str) -> bool {
    let Ok(question) = Question::parse(from, to, Transport::Usual) else { return false };
    Inquiry::new(cluster, &question, "shop".into()).walk(&Witness::absent("offline")).is_ok()
}

fn as_json(yaml: &[u8]) -> Vec<u8> {
    Value::from(manifests::documents(&input(yaml)).unwrap()).to_string().into()
}

pub fn object_lists() -> Vec<Vec<u8>> {
    files("fuzz/samples/objects").iter().map(|file| as_json(file)).collect()
}

/// A list of objects in JSON, past the agent's checks alone, as if the API server had made none of its own.
pub fn objects(bytes: &[u8]) -> bool {
    let changes = convert(bytes);
    assert_compiles(&changes);
    changes.iter().any(|change| matches!(change, Change::Put(_)))
}

fn convert(bytes: &[u8]) -> Vec<Change> {
    let objects = serde_json::from_slice::<Vec<Value>>(bytes).unwrap_or_default();
    let convert = |object: &Value| Some(wire::convert(Kind::deserialize(&object["kind"]).ok()?, object));
    objects.iter().filter_map(convert).flatten().collect()
}

/// An API server's own answers: each alone, in a list and in a watch.
pub fn streams() -> Vec<Vec<u8>> {
    let in_streams = |file: Vec<u8>| match serde_json::from_slice::<Value>(&file) {
        Ok(object) => vec![format!("{}\n", json!({"type": "ADDED", "object": object})).into()],
        Err(_) => [vec![file.clone()], api::fuzz::framed(&file).into()].concat(),
    };
    files("source/src/wire/captured").into_iter().flat_map(in_streams).collect()
}

pub fn stream(bytes: &[u8]) -> bool {
    let changes = api::fuzz::stream(bytes);
    assert_compiles(&changes);
    changes.iter().any(|change| matches!(change, Change::Put(_)))
}

/// On top of a small cluster. The result is the same whether the objects come at once, or last to first.
fn assert_compiles(changes: &[Change]) {
    static BEFORE: LazyLock<Vec<Change>> = LazyLock::new(|| convert(&as_json(&files(BASE).concat())));
    let mut objects = BTreeMap::new();
    for change in BEFORE.iter().chain(changes) {
        match change {
            Change::Put(object) => drop(objects.insert(object.reference(), change.clone())),
            Change::Problems(_, problems) => problems.iter().for_each(assert_one_line),
            Change::Remove(_) => {}
        }
    }
    if changes.iter().any(|change| matches!(change, Change::Put(_))) {
        let all = Vec::from_iter(objects.into_values());
        assert_eq!(compile([&all[..]].into_iter()), compile(all.rchunks(all.len().div_ceil(4))));
    }
}

fn compile<'a>(batches: impl Iterator<Item = &'a [Change]>) -> (Tables, HttpTables) {
    let mut settings = Settings::default();
    (settings.ingress.enabled, settings.load_balancer.enabled) = (true, true);
    let mut http = HttpCompiler::new(&settings);
    let mut node = Compiler::new("node-0".into(), settings).judging_every_pod();
    for batch in batches {
        batch.iter().for_each(|change| node.apply(change.clone()));
        batch.iter().for_each(|change| http.apply(change.clone()));
        (_, _) = (node.compile(), http.compile());
    }
    (node.tables().clone(), http.tables().clone())
}
