//! A fuzz target, which `crates/fuzz` runs.

use super::wire::{self, MAX_MESSAGE, Message};

/// What a peer sends. A message counts only once it is whole, and is read as we would write it.
pub fn stream(mut bytes: &[u8]) -> bool {
    loop {
        let (message, length) = match wire::read(bytes) {
            Ok(Some(whole)) => whole,
            Ok(None) => {
                assert!(bytes.len() < MAX_MESSAGE, "it waits for more than a message may have");
                return bytes.is_empty();
            }
            Err(reply) => {
                assert!((1..=3).contains(&reply.code.0), "{reply}");
                assert_rereads(Message::Notification(reply));
                return false;
            }
        };
        assert!((0..length).all(|end| wire::read(&bytes[..end]) == Ok(None)));
        assert_eq!(wire::read(&bytes[..length]), Ok(Some((message.clone(), length))));
        assert_rereads(message);
        bytes = &bytes[length..];
    }
}

fn assert_rereads(message: Message) {
    let mut written = Vec::new();
    match &message {
        // Without a family, an OPEN offers IPv4.
        Message::Open(open) if !open.families.is_empty() => wire::open(&mut written, open),
        Message::Notification(said) => {
            assert!(!said.to_string().contains(char::is_control), "{said:?}");
            wire::notification(&mut written, said);
        }
        _ => return,
    }
    assert_eq!(wire::read(&written), Ok(Some((message, written.len()))));
}
