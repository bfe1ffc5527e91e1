//! Contests on a simulated wire.

use std::time::{Duration, Instant};

use podwire_model::Mac;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::contest::{Contest, Heard, Say};

const TICK: Duration = Duration::from_millis(5);

struct Node {
    rank: usize,
    agent: Option<Contest>,
    kernel_answers: bool,
    cut_off: bool,
}

struct Wire {
    now: Instant,
    nodes: Vec<Node>,
    /// Sender, receiver and what it hears, one tick later.
    in_flight: Vec<(usize, usize, Heard)>,
    /// Whose announcement a client heard last.
    cache: Option<usize>,
    announcements: usize,
}

fn mac(node: usize) -> Mac {
    Mac([2, 0, 0, 0, 0, node as u8])
}

impl Wire {
    fn settled(ranks: &[usize]) -> Wire {
        let nodes =
            ranks.iter().map(|&rank| Node { rank, agent: None, kernel_answers: false, cut_off: false });
        let (now, nodes) = (Instant::now(), nodes.collect());
        let mut wire = Wire { now, nodes, in_flight: Vec::new(), cache: None, announcements: 0 };
        (0..ranks.len()).for_each(|node| wire.start_agent(node));
        wire.run(10_000);
        wire
    }

    fn start_agent(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        node.agent = Some(Contest::new(node.rank, node.kernel_answers, index as u64 * 11_000, self.now));
    }

    fn set_rank(&mut self, index: usize, rank: usize) {
        self.nodes[index].rank = rank;
        self.nodes[index].agent.iter_mut().for_each(|agent| agent.set_rank(rank, self.now));
    }

    fn run(&mut self, milliseconds: u64) {
        for _ in 0..u128::from(milliseconds) / TICK.as_millis() {
            self.now += TICK;
            for (from, to, heard) in std::mem::take(&mut self.in_flight) {
                if !self.nodes[from].cut_off && !self.nodes[to].cut_off {
                    self.nodes[to].agent.iter_mut().for_each(|agent| agent.hear(heard, self.now));
                }
            }
            (0..self.nodes.len()).for_each(|node| self.step(node));
        }
    }

    fn step(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        let Some(agent) = &mut node.agent else { return };
        let said = if agent.due() <= self.now { agent.step(self.now) } else { None };
        node.kernel_answers = agent.holds();
        let Some(said) = said.filter(|_| !node.cut_off) else { return };
        for other in (0..self.nodes.len()).filter(|&other| other != index) {
            match said {
                Say::Announce => self.in_flight.push((index, other, Heard::Announcement(mac(index)))),
                Say::Ask(whom)
                    if self.nodes[other].kernel_answers && whom.is_none_or(|it| it == mac(other)) =>
                {
                    self.in_flight.push((other, index, Heard::Answer(mac(other))));
                }
                Say::Ask(_) => {}
            }
        }
        if said == Say::Announce {
            (self.cache, self.announcements) = (Some(index), self.announcements + 1);
        }
    }

    fn answering(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&it| self.nodes[it].kernel_answers && !self.nodes[it].cut_off).collect()
    }

    #[track_caller]
    fn assert_held_by(&self, node: usize) {
        assert_eq!((self.answering(), self.cache), (vec![node], Some(node)));
    }
}

#[test]
fn lb_9_the_first_announces_five_times_and_the_next_takes_over_within_two_seconds() {
    let mut wire = Wire::settled(&[1, 0, 2, 3, 4]);
    assert_eq!(wire.announcements, 5);
    for (holder, next) in [(1, 0), (0, 2), (2, 3), (3, 4)] {
        wire.assert_held_by(holder);
        wire.nodes[holder].cut_off = true;
        wire.run(2000);
        wire.assert_held_by(next);
    }
}

#[test]
fn lb_8_the_next_in_rank_takes_over_whenever_it_last_asked() {
    for phase in (0..200).step_by(10) {
        let mut wire = Wire::settled(&[0, 1, 2]);
        wire.start_agent(2);
        wire.run(phase);
        wire.start_agent(1);
        for pause in (0..200).step_by(40) {
            wire.run(12_000 + pause);
            wire.nodes[0].cut_off = true;
            wire.run(2000);
            wire.assert_held_by(1);
            wire.nodes[0].cut_off = false;
        }
    }
}

#[test]
fn f30_a_holder_that_returns_gets_the_address_back_and_says_so() {
    let mut wire = Wire::settled(&[0, 1, 2]);
    for away in [1500, 3000, 20_000] {
        wire.nodes[0].cut_off = true;
        wire.run(away);
        wire.assert_held_by(1);
        wire.nodes[0].cut_off = false;
        wire.run(4500);
        wire.assert_held_by(0);
        wire.run(6000);
    }
}

#[test]
fn f30_a_holder_with_a_stale_view_gives_way() {
    let mut wire = Wire::settled(&[0, 1, 2]);
    wire.set_rank(1, 0);
    wire.run(100);
    wire.assert_held_by(1);
    wire.run(60_000);
    wire.assert_held_by(1);
}

#[test]
fn an_agent_that_is_away_or_restarts_moves_nothing() {
    let mut wire = Wire::settled(&[0, 1, 2]);
    for node in 0..3 {
        wire.nodes[node].agent = None;
        wire.run(20_000);
        wire.start_agent(node);
    }
    wire.now += Duration::from_secs(30); // all were held up
    wire.run(10_000);
    wire.assert_held_by(0);
    assert_eq!(wire.announcements, 5);
}

#[test]
fn a_successor_without_an_agent_is_passed_over() {
    let mut wire = Wire::settled(&[0, 1, 2]);
    (wire.nodes[0].cut_off, wire.nodes[1].agent) = (true, None);
    wire.run(2000);
    wire.assert_held_by(2);
}

#[test]
fn a_wire_with_only_the_last_ranks_has_a_holder_too() {
    let mut wire = Wire::settled(&[16, 16, 16]);
    wire.assert_held_by(0);
    wire.nodes[0].cut_off = true;
    wire.run(35_000);
    assert_eq!((wire.answering().len(), wire.answering().first().copied()), (1, wire.cache));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(30), ..ProptestConfig::default() })]

    #[test]
    fn f30_whatever_happened_one_node_answers_and_clients_know_it(
        events in prop::collection::vec((0..4usize, 0..6usize, prop_oneof![0..20u64, 0..3000u64]), 1..12),
    ) {
        let mut wire = Wire::settled(&[0, 1, 2, 3]);
        for (node, what, pause) in events {
            match what {
                0..3 => wire.set_rank(node, what),
                3 => wire.nodes[node].cut_off ^= true,
                4 => wire.nodes[node].agent = None,
                _ => wire.start_agent(node),
            }
            wire.run(pause);
        }
        for node in 0..4 {
            wire.nodes[node].cut_off = false;
            if wire.nodes[node].agent.is_none() {
                wire.start_agent(node);
            }
        }
        wire.run(10_000);
        let holder = wire.answering();
        prop_assert_eq!(&holder, &Vec::from_iter(wire.cache));
        wire.run(10_000);
        prop_assert_eq!(wire.answering(), holder);
    }

    #[test]
    fn any_bytes_may_be_read_as_a_frame(bytes in prop::collection::vec(any::<u8>(), 0..80)) {
        // They are too few to be a message by chance.
        for family in podwire_model::Family::BOTH {
            prop_assert_eq!(super::frames::read(family, &bytes, mac(1)), None);
        }
    }
}
