//! What the controller grants and takes back.

use std::time::{Duration, Instant};

use podwire_compile::blocks::{Grantor, Step};
use podwire_model::blocks::MAX_BLOCKS_PER_NODE;
use podwire_model::cluster::{Change, Object, Service};
use podwire_model::settings::Settings;

use crate::support::*;

struct Controller(Grantor, Instant);

impl Controller {
    fn new(objects: &[Object]) -> Controller {
        let mut controller = Controller(Grantor::new(&Settings::default()), Instant::now());
        objects.iter().for_each(|object| controller.sees(object.clone()));
        controller
    }

    fn sees(&mut self, object: Object) {
        self.0.apply(Change::Put(object));
    }

    /// The steps and problems of a round.
    fn after(&mut self, seconds: u64, stale: bool) -> String {
        self.1 += Duration::from_secs(seconds);
        let round = self.0.round(self.1, stale);
        let steps = round.steps.iter().map(|step| match step {
            Step::Grant { node, range, .. } => format!("{node}+{range}"),
            Step::Release(block) => format!("release:{}", block.uid),
            Step::Reclaim(block) => format!("reclaim:{}", block.uid),
        });
        text(steps.chain(round.problems.iter().map(|it| format!("{}:{}", it.object.name, it.reason))))
    }
}

#[test]
fn a_want_is_met_once_around_all_that_is_in_use() {
    let service = Service { cluster_ips: list("192.168.0.40"), ..Service::default() };
    let mut controller = Controller::new(&[
        pool("main", "192.168.0.0/24", "").object(),
        node(0, "192.168.0.16/29", "v1 want=IPv4:1:main").object(),
        Object::Service(service.into()),
    ]);
    assert_eq!([controller.after(0, false), controller.after(4, false)], ["n0+192.168.0.48/28", ""]);
    assert_eq!(controller.after(1, false), "n0+192.168.0.64/28", "the write was lost");
    controller.0.was_taken(list("192.168.0.64/28")[0]);
    assert_eq!(controller.after(0, false), "n0+192.168.0.80/28");
    controller.0.was_granted(list("192.168.0.80/28")[0]);
    assert_eq!(controller.after(60, false), "", "only the watch is late");
    controller.sees(block(0, "192.168.0.80/28", 1).object());
    assert_eq!(controller.after(600, false), "");
}

#[test]
fn the_last_block_goes_to_the_node_that_has_none_and_a_new_pool_helps_the_other() {
    let mut controller = Controller::new(&[
        pool("main", "255.255.254.240/28", "").object(),
        node(0, "10.244.0.0/28", "v1 want=IPv4:1:main,more").object(),
        node(1, "", "v1 want=IPv4:1:main").object(),
        node(2, "", "v9").object(),
    ]);
    assert_eq!(controller.after(0, false), "n1+255.255.254.240/28 n2:InvalidClaim n0:PoolFull");
    controller.sees(pool("more", "10.33.0.0/29", "").object());
    assert_eq!(controller.after(0, false), "n0+10.33.0.0/29 n2:InvalidClaim");
}

#[test]
fn no_node_gets_all_of_a_pool() {
    let mut controller = Controller::new(&[
        pool("main", "fd32::/32", "").object(),
        node(0, "", "v1 want=IPv6:9999:main").object(),
    ]);
    for created in 0..MAX_BLOCKS_PER_NODE {
        let granted = controller.after(0, false);
        controller.sees(block(0, granted.strip_prefix("n0+").unwrap(), created as i64).object());
    }
    assert_eq!(controller.after(0, false), "n0:TooManyBlocks");
}

#[test]
fn a_node_returns_only_its_own_blocks_and_gets_a_lost_one_before_others_do() {
    let mut controller = Controller::new(&[
        pool("main", "10.32.0.0/24", "").object(),
        node(0, "", "v1 want=IPv4:1:main return=u1 return=u2").object(),
        node(1, "", "v1 lost=10.32.0.32/28 lost=10.32.0.0/28 lost=10.99.0.0/28").object(),
        block(0, "10.32.0.0/28", 1).object(),
        block(1, "10.32.0.16/28", 2).object(),
    ]);
    assert_eq!(controller.after(0, false), "n1+10.32.0.32/28 n0+10.32.0.48/28 release:u1");
}

#[test]
fn the_block_of_a_deleted_node_is_freed_after_a_while_and_never_on_a_stale_view() {
    let mut controller = Controller::new(&[block(0, "10.32.0.0/28", 1).object()]);
    let rounds = [(0, false), (119, true), (1, false), (119, false)];
    assert_eq!(rounds.map(|(seconds, stale)| controller.after(seconds, stale)), [""; 4]);
    assert_eq!(controller.after(1, false), "reclaim:u1");
    controller.sees(node(0, "", "").object());
    assert_eq!(controller.after(600, false), "");
}
