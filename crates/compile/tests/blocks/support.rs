//! Short ways to write objects.

use std::fmt::Debug;
use std::str::FromStr;

use ipnet::IpNet;
use podwire_compile::Compiler;
use podwire_model::blocks::{BlockSize, CLAIM_ANNOTATION, PodBlock, PodPool, block_name};
use podwire_model::cluster::{Change, Namespace, Node, Object};
use podwire_model::labels::{Labels, NAMESPACE_NAME, Selector};
use podwire_model::settings::Settings;

pub fn list<T: FromStr<Err: Debug>>(words: &str) -> Vec<T> {
    words.split_whitespace().map(|word| word.parse().unwrap()).collect()
}

pub fn text(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" ")
}

/// `nINDEX` at 192.168.0.INDEX+10.
pub fn node(index: usize, pod_cidrs: &str, claim: &str) -> Node {
    Node {
        name: format!("n{index}").into(),
        addresses: list(&format!("192.168.0.{}", index + 10)),
        pod_ranges: list(pod_cidrs),
        annotations: (!claim.is_empty()).then_some((CLAIM_ANNOTATION, claim)).into_iter().collect(),
        ..Node::default()
    }
}

/// With blocks of 13 pods in both families. No `namespaces` means all.
pub fn pool(name: &str, ranges: &str, namespaces: &str) -> PodPool {
    let selectors = Vec::from_iter(namespaces.split_whitespace().map(Selector::namespace));
    PodPool {
        name: name.into(),
        ranges: list(ranges),
        block_size: BlockSize { ipv4: 28, ipv6: 124 },
        namespaces: Some(selectors).filter(|selectors| !selectors.is_empty()),
        ..PodPool::default()
    }
}

/// Its UID is `uCREATED`.
pub fn block(node: usize, range: &str, created: i64) -> PodBlock {
    let range: IpNet = range.parse().unwrap();
    let (uid, node) = (format!("u{created}").into(), format!("n{node}").into());
    PodBlock { name: block_name(range), uid, created, terminating: false, node, range }
}

pub fn namespace(name: &str) -> Object {
    Object::Namespace(Namespace { name: name.into(), labels: Labels::from_iter([(NAMESPACE_NAME, name)]) })
}

pub trait AsObject {
    fn object(self) -> Object;
}

impl AsObject for Node {
    fn object(self) -> Object {
        Object::Node(self)
    }
}

impl AsObject for PodPool {
    fn object(self) -> Object {
        Object::PodPool(self.into())
    }
}

impl AsObject for PodBlock {
    fn object(self) -> Object {
        Object::PodBlock(self.into())
    }
}

/// For `n0`. The order of events must not show, and nothing may be left of objects that have gone.
pub fn compile(settings: &Settings, objects: &[Object]) -> Compiler {
    let start = || Compiler::new("n0".into(), settings.clone());
    let (mut at_once, mut singly, mut empty) = (start(), start(), start());
    objects.iter().for_each(|object| at_once.apply(Change::Put(object.clone())));
    at_once.compile();
    empty.compile();
    let mut step = |change| {
        singly.apply(change);
        singly.compile();
        singly.tables().clone()
    };
    let twice = objects.iter().rev().chain(objects).map(|object| step(Change::Put(object.clone()))).last();
    assert_eq!(twice.as_ref(), Some(at_once.tables()), "the order of events shows");
    let left = objects.iter().map(|object| step(Change::Remove(object.reference()))).last();
    assert_eq!(left.as_ref(), Some(empty.tables()), "something is left");
    at_once
}
