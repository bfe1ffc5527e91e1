//! Valid samples, and what is made of them.

use std::fs;
use std::ops::Range;
use std::path::Path;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::Target;

const BYTES: &[u8] = b"\x00\x01\x02\x04\x0c\x10\x20\x3f\x40\x7f\x80\xc0\xff\n\r\t\"'%,-./:;[\\]{}";
/// Each is at the edge of what some field takes.
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "", "0", "1", "-1", "1.5", "1e99", "31", "32", "127", "128", "255", "65535", "65536", "2147483647", "4294967295",
    "9223372036854775807", "-9223372036854775808", "18446744073709551615", "null", "true", "[]", "{}", "None",
    "0.0.0.0", "255.255.255.255", "::", "::ffff:10.0.0.1", "fd00::1", "0.0.0.0/0", "::/0", "10.0.0.0/31",
    "255.255.255.255/32", "255.255.255.0/24", "fd00::/127", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff/128",
    "*", ".", "..", "/", "%", "$", "é", "aaé", "İ", "\u{feff}", "\x1b[2J", "\\u001b", "\\n", "\\u0000",
];
/// Each opens a level in some syntax.
const OPENERS: &[&str] = &["[", "{\"a\":", "- ", "a {\n", "(", "\x0a\x7f"];

/// A file, or those in a folder, below `crates`.
pub(crate) fn files(path: &str) -> Vec<Vec<u8>> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path);
    let mut paths = match fs::read_dir(&path) {
        Ok(entries) => entries.map(|entry| entry.unwrap().path()).collect(),
        Err(_) => vec![path],
    };
    paths.sort();
    let read = |path: &Path| fs::read(path).unwrap_or_else(|cause| panic!("{}: {cause}", path.display()));
    paths.iter().map(|path| read(path)).collect()
}

fn each_line(file: &str, decode: impl Fn(&str) -> Vec<u8>) -> Vec<Vec<u8>> {
    let text = String::from_utf8(files(&format!("fuzz/samples/{file}")).concat()).unwrap();
    text.lines().filter(|line| !line.starts_with('#')).map(decode).collect()
}

/// One sample on each line, with `\r` and `\n` for its own line ends.
pub(crate) fn lines(name: &str) -> Vec<Vec<u8>> {
    each_line(&format!("{name}.txt"), |line| line.replace("\\r", "\r").replace("\\n", "\n").into())
}

pub(crate) fn hex(name: &str) -> Vec<Vec<u8>> {
    let byte = |line: &str, at| u8::from_str_radix(&line[at..at + 2], 16).unwrap();
    each_line(&format!("{name}.hex"), |line| (0..line.len()).step_by(2).map(|at| byte(line, at)).collect())
}

/// Truncated, oversized, deeply nested and damaged inputs.
pub fn seeded(target: &Target, samples: &[Vec<u8>], seed: u64) -> impl Iterator<Item = Vec<u8>> {
    let (rounds, largest, mut dice) = (target.rounds, target.largest, SmallRng::seed_from_u64(seed));
    let step = samples.iter().map(Vec::len).sum::<usize>().div_ceil(rounds);
    let cuts = samples.iter().flat_map(|sample| (0..sample.len()).map(|end| &sample[..end]));
    let truncated = cuts.skip(seed as usize % step).step_by(step).map(Vec::from);
    let nested = OPENERS.iter().map(move |opener| opener.repeat(largest / opener.len()).into());
    let changed = (0..rounds).map(move |round| {
        let mut input = samples.choose(&mut dice).unwrap().clone();
        if round % (rounds / 10) == 0 {
            swell(&mut input, largest, &mut dice);
        } else {
            mutate(&mut input, samples, dice.random());
        }
        input
    });
    truncated.chain(nested).chain(changed)
}

/// Repeats a part, which makes a value long, a list wide, or blocks deep.
fn swell(input: &mut Vec<u8>, size: usize, dice: &mut SmallRng) {
    let part = part(input, dice);
    let times = size.saturating_sub(input.len()) / part.len().max(1);
    input.splice(part.end..part.end, input[part].repeat(times));
}

/// Most changes leave the syntax whole, and so reach what lies behind it.
pub fn mutate(input: &mut Vec<u8>, samples: &[Vec<u8>], seed: u64) {
    let dice = &mut SmallRng::seed_from_u64(seed);
    let is_text = !input.contains(&0);
    for _ in 0..*[1, 1, 1, 2, 2, 4].choose(dice).unwrap() {
        let (at, other) = (dice.random_range(0..=input.len()), samples.choose(dice).unwrap());
        let one = at..input.len().min(at + 1);
        let (old, new) = match (dice.random_range(0..10), is_text) {
            (0..4, true) => (value(input, dice), WORDS.choose(dice).unwrap().as_bytes().to_vec()),
            (4, true) => (value(input, dice), other[value(other, dice)].to_vec()),
            (0..3, false) => (one, vec![dice.random()]),
            (3..6, false) | (5, true) => (one, vec![*BYTES.choose(dice).unwrap()]),
            (6, _) => (at..at, vec![*BYTES.choose(dice).unwrap()]),
            (7, _) => (part(input, dice), Vec::new()),
            (8, _) => (part(input, dice), other[part(other, dice)].to_vec()),
            _ => {
                let part = part(input, dice);
                (part.end..part.end, input[part].to_vec())
            }
        };
        input.splice(old, new);
    }
}

/// A few bytes, a word or a line.
fn part(input: &[u8], dice: &mut SmallRng) -> Range<usize> {
    let at = dice.random_range(0..=input.len());
    match dice.random_range(0..3) {
        0 => at..input.len().min(at + dice.random_range(1..=16)),
        1 => word(input, at),
        _ => {
            let line = around(input, at, |&byte| byte == b'\n');
            line.start..input.len().min(line.end + 1)
        }
    }
}

/// A word, and seldom a key.
fn value(input: &[u8], dice: &mut SmallRng) -> Range<usize> {
    let is_key = |word: &Range<usize>| {
        input[word.clone()].ends_with(b":")
            || [&b":"[..], b"\":"].iter().any(|it| input[word.end..].starts_with(it))
    };
    let mut words = std::iter::repeat_with(|| word(input, dice.random_range(0..=input.len()))).take(8);
    words.find(|word| !word.is_empty() && !is_key(word)).unwrap_or(0..0)
}

fn word(input: &[u8], at: usize) -> Range<usize> {
    let Range { start, end } = around(input, at, |byte| b" \t\r\n\",;=[]{}".contains(byte));
    // In JSON, a number follows its key's colon.
    start + usize::from(input[..start].ends_with(b"\"") && input[start..end].starts_with(b":"))..end
}

fn around(input: &[u8], at: usize, is_edge: impl Fn(&u8) -> bool) -> Range<usize> {
    let start = input[..at].iter().rposition(&is_edge).map_or(0, |edge| edge + 1);
    start..input[at..].iter().position(&is_edge).map_or(input.len(), |length| at + length)
}
