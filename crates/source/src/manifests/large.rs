//! A large cluster's dump, read a piece at a time: as one tree it would take gigabytes.

use std::sync::Arc;
use std::thread;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::tree::{self, Node};
use super::{Errors, Field, Input, Manifest, Origin, Result, parse, unpack};

/// A smaller file is read whole.
const LARGE: usize = 2 << 20;
const PIECE_BYTES: usize = 256 << 10;

/// Whole objects, or items of a list, that can be read without the rest of the file.
struct Piece<'a> {
    text: &'a str,
    json: bool,
    /// The kind of a typed list's items.
    implied: Option<&'a str>,
    lines_before: u64,
}

/// What [`parse`] gives, one manifest after the other. `take` may stop that with an error.
pub fn for_each(inputs: &[Input], mut take: impl FnMut(Manifest) -> Result<()>) -> Result<(), Errors> {
    let mut errors = Errors::default();
    let threads = thread::available_parallelism().map_or(1, usize::from);
    for input in inputs {
        let pieces = (input.text.len() >= LARGE).then(|| pieces(&input.text, PIECE_BYTES));
        let Some(pieces) = pieces.flatten() else {
            match parse(std::slice::from_ref(input)) {
                Ok(manifests) => {
                    manifests.into_iter().try_for_each(&mut take).map_err(|it| Errors(vec![it]))?
                }
                Err(more) => errors.0.extend(more.0),
            }
            continue;
        };
        let file: Arc<str> = input.name.as_str().into();
        let shares: Vec<&[Piece]> = pieces
            .chunk_by(|a, b| a.text.as_ptr().addr() / PIECE_BYTES == b.text.as_ptr().addr() / PIECE_BYTES)
            .collect();
        for round in shares.chunks(threads) {
            let read =
                |share: &[Piece]| Vec::from_iter(share.iter().map(|piece| piece.read(&file, input.named)));
            let results = thread::scope(|scope| {
                let readers = Vec::from_iter(round.iter().map(|share| scope.spawn(|| read(share))));
                let joined = readers.into_iter().map(|reader| reader.join());
                Vec::from_iter(
                    joined.flat_map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
                )
            });
            let manifests = results.into_iter().filter_map(|result| errors.keep(result)).flatten();
            manifests.into_iter().try_for_each(&mut take).map_err(|error| Errors(vec![error]))?;
        }
    }
    errors.or(())
}

impl Piece<'_> {
    fn read(&self, file: &Arc<str>, named: bool) -> Result<Vec<Manifest>> {
        let documents = if self.json && self.text.len() < LARGE {
            let line = self.lines_before + 1;
            let value = serde_json::from_str(self.text);
            vec![Node::of_json(
                value.map_err(|cause| Origin { file: file.clone(), line: Some(line) }.error(cause))?,
                line,
            )]
        } else {
            let mut documents = tree::documents(file, self.text).map_err(|mut error| {
                error.origin.line = error.origin.line.map(|line| line + self.lines_before);
                error
            })?;
            documents.iter_mut().for_each(|document| document.move_down(self.lines_before));
            documents
        };
        let mut manifests = Vec::new();
        for document in documents.into_iter().filter(|document| named || document.resembles_manifest()) {
            unpack(file, document, self.implied, &mut manifests)?;
        }
        Ok(manifests)
    }
}

/// For fuzzing. Nothing if the file cannot be cut, or a piece cannot be read.
pub(super) fn in_smallest_pieces(text: &str) -> Option<Vec<Manifest>> {
    let read = |piece: &Piece| piece.read(&"input".into(), true).ok();
    Some(pieces(text, 1)?.iter().map(read).collect::<Option<Vec<_>>>()?.concat())
}

/// Nothing for a file that cannot be cut. Pieces of YAML have at least `size` bytes.
fn pieces(text: &str, size: usize) -> Option<Vec<Piece<'_>>> {
    let mut pieces = json_pieces(text).or_else(|| yaml_pieces(text, size))?;
    let (mut counted, mut lines) = (0, 0);
    for piece in &mut pieces {
        let start = piece.text.as_ptr().addr() - text.as_ptr().addr();
        lines += text.as_bytes()[counted..start].iter().filter(|&&byte| byte == b'\n').count() as u64;
        (counted, piece.lines_before) = (start, lines);
    }
    Some(pieces)
}

fn json_pieces(text: &str) -> Option<Vec<Piece<'_>>> {
    #[derive(Deserialize)]
    struct List<'a> {
        kind: &'a str,
        #[serde(borrow)]
        items: Vec<&'a RawValue>,
    }
    let mut pieces = Vec::new();
    for whole in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let whole = whole.ok()?;
        let (implied, items) = match (whole.get().starts_with('['), serde_json::from_str::<List>(whole.get()))
        {
            (true, _) => (None, serde_json::from_str(whole.get()).ok()?),
            (false, Ok(list)) if list.kind.ends_with("List") => (list.kind.strip_suffix("List"), list.items),
            _ => (None, vec![whole]),
        };
        pieces.extend(items.into_iter().map(|item| Piece {
            text: item.get(),
            json: true,
            implied,
            lines_before: 0,
        }));
    }
    Some(pieces)
}

/// Cuts between documents, and between the items of a list as kubectl prints it.
fn yaml_pieces(text: &str, size: usize) -> Option<Vec<Piece<'_>>> {
    // An alias may refer to another piece.
    let has_anchor = |line: &str| {
        let line = line.trim_start_matches([' ', '-']);
        let value = line.split_once(": ").map_or(line, |(_, value)| value);
        value.strip_prefix('&').is_some_and(|name| name.starts_with(char::is_alphanumeric))
    };
    if text.contains('&') && text.lines().any(has_anchor) {
        return None;
    }
    let piece = |text, implied| Piece { text, json: false, implied, lines_before: 0 };
    let mut pieces = Vec::new();
    for documents in cut(text, "\n---", size) {
        let Some((before, kind, items)) = list_in(documents, size) else {
            pieces.push(piece(documents, None));
            continue;
        };
        pieces.push(piece(before, None));
        pieces.extend(cut(items, "\n- ", size).map(|items| piece(items, Some(kind))));
    }
    Some(pieces)
}

/// The documents before a large list, the kind of its items, and those items.
fn list_in(documents: &str, size: usize) -> Option<(&str, &str, &str)> {
    // Only the last document of a piece can be large.
    let (before, list) = documents.split_at(documents.rfind("\n---").map_or(0, |at| at + 1));
    let kind = list.lines().find_map(|line| line.strip_prefix("kind: "))?.trim().strip_suffix("List")?;
    let items = list.split_once("\nitems:").or_else(|| Some(("", list.strip_prefix("items:")?)))?.1;
    let items = items.trim_start_matches([' ', '\r', '\n']);
    let is_item = |line: &&str| line.starts_with([' ', '-', '#', '\r', '\n']);
    let length = items.split_inclusive('\n').take_while(is_item).map(str::len).sum();
    let (head, (items, tail)) = (&list[..list.len() - items.len()], items.split_at(length));
    let fits = list.len() > size && head.ends_with('\n') && items.starts_with("- ");
    (fits && is_empty_list(&[head, tail].concat())).then_some((before, kind, items))
}

/// What lies around a list's items is in no piece, so it must hold no object, as a second dump would.
fn is_empty_list(text: &str) -> bool {
    let file = Arc::from("");
    matches!(tree::documents(&file, text).as_deref(), Ok([list]) if !Field::root(&file, list).has("items"))
}

/// Into parts of at least `size` bytes, each but the first starting with the line that `marker` begins.
fn cut<'a>(mut text: &'a str, marker: &str, size: usize) -> impl Iterator<Item = &'a str> {
    std::iter::from_fn(move || {
        let from = text.ceil_char_boundary(size);
        let (part, rest) = text.split_at(text[from..].find(marker).map_or(text.len(), |at| from + at + 1));
        text = rest;
        (!part.is_empty()).then_some(part)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn summary(manifest: &Manifest) -> (String, Value, Option<u64>) {
        (manifest.kind.clone(), manifest.root().json(), manifest.origin().line)
    }

    #[test]
    fn pieces_say_what_the_whole_says() {
        let (count, padding) = (110, "é".repeat(10_000));
        let pod = |n: usize| format!("metadata:\n  name: p{n}\nnote: |\n  - {padding}\n  ---\n");
        let item = |n| format!("- {}\n", pod(n).trim_end().replace('\n', "\n  "));
        let items: String = (0..count).map(item).collect();
        let list =
            format!("kind: Node\n---\napiVersion: v1\nitems:\n{items}kind: PodList\n---\nkind: Service\n");
        let objects = Vec::from_iter((0..count).map(|n| json!({"kind": "Pod", "n": n, "note": padding})));
        for text in [
            list.replace('\n', "\r\n"),
            list,
            (0..count).map(|n| format!("---\nkind: Pod\n{}", pod(n))).collect(),
            format!("{:#}", json!({"items": objects, "kind": "List"})),
            objects.iter().map(|object| format!("{object}\n")).collect(),
        ] {
            assert!(pieces(&text, PIECE_BYTES).unwrap().len() > 5);
            let (inputs, mut read) = ([Input::new("dump", text)], Vec::new());
            for_each(&inputs, |manifest| {
                read.push(summary(&manifest));
                Ok(())
            })
            .unwrap();
            assert!(read.len() >= count && read.into_iter().eq(parse(&inputs).unwrap().iter().map(summary)));
        }
    }

    #[test]
    fn nothing_behind_a_large_list_is_lost() {
        let item = format!("- kind: Pod\n  note: {}\n", "x".repeat(10_000));
        let list = format!("items:\n{}kind: List\n", item.repeat(250));
        let count = |rest: &str| {
            let mut count = 0;
            let take = |_| {
                count += 1;
                Ok(())
            };
            for_each(&[Input::new("dump", format!("{list}{rest}"))], take).map(|()| count)
        };
        assert_eq!(count("...\n{kind: Service}\n"), Ok(251));
        let appended = count("items:\n- kind: Service\nkind: List\n").unwrap_err().to_string();
        assert!(appended.contains("duplicate"), "{appended}");
    }

    #[test]
    fn a_fault_in_a_piece_has_its_line_in_the_file() {
        let text = format!("---\nkind: Pod\nnote: {}\n", "x".repeat(10_000)).repeat(250) + "---\nkind: [\n";
        let inputs = [Input::new("dump", text)];
        assert_eq!(for_each(&inputs, |_| Ok(())).unwrap_err(), parse(&inputs).unwrap_err());
    }
}
