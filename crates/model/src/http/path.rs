//! The one form of a path that is both matched and forwarded, so that no server reads it otherwise.

use std::borrow::Cow;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BadPath {
    NotAbsolute,
    /// A `%` without two hexadecimal digits.
    BrokenEscape,
    /// A control character or a backslash, which some servers take for a slash.
    ForbiddenByte,
    /// `..` behind an escaped slash or before a `;`, which some servers resolve and others do not.
    HiddenParent,
}

/// Decodes what needs no escape, merges slashes, and resolves `.` and `..`. An escaped slash stays one,
/// and parts no segments. `path` has no query.
pub fn normalise(path: &str) -> Result<Cow<'_, str>, BadPath> {
    if !path.starts_with('/') {
        return Err(BadPath::NotAbsolute);
    }
    let bytes = path.as_bytes();
    let plain = |byte: &u8| byte.is_ascii_graphic() && !matches!(byte, b'%' | b'\\' | b'#');
    if bytes.iter().all(plain) && !bytes.windows(2).any(|pair| matches!(pair, b"//" | b"/.")) {
        return Ok(path.into());
    }
    let escaped = settle_escapes(bytes)?;
    let mut kept: Vec<&str> = Vec::new();
    let mut ends_in_slash = false;
    for segment in escaped.split('/') {
        ends_in_slash = matches!(segment, "" | "." | "..");
        match segment {
            "" | "." => {}
            ".." => drop(kept.pop()),
            _ if hides_a_parent(segment) => return Err(BadPath::HiddenParent),
            _ => kept.push(segment),
        }
    }
    let tail = if ends_in_slash && !kept.is_empty() { "/" } else { "" };
    Ok(format!("/{}{tail}", kept.join("/")).into())
}

/// What else servers take a normal path for: they decode it, drop its parameters, or do both in either order.
pub fn other_readings(path: &str) -> Vec<String> {
    if !path.bytes().any(|byte| matches!(byte, b'%' | b';')) {
        return Vec::new();
    }
    let (plain, bare) = (decoded(path), without_parameters(path));
    let both = [plain.as_deref().and_then(without_parameters), bare.as_deref().and_then(decoded)];
    [plain, bare].into_iter().chain(both).flatten().collect()
}

/// Servlet containers end each segment at its first `;`.
fn without_parameters(path: &str) -> Option<String> {
    path.contains(';').then(|| {
        let names = path.split('/').map(|segment| segment.split_once(';').map_or(segment, |(name, _)| name));
        let bare = names.collect::<Vec<_>>().join("/");
        normalise(&bare).map(Cow::into_owned).unwrap_or(bare)
    })
}

/// A normal path as a server reads it that decodes punctuation and slashes too, if that differs.
pub fn decoded(path: &str) -> Option<String> {
    let (first, escapes) = path.split_once('%')?;
    let mut plain = first.to_owned();
    for escape in escapes.split('%') {
        match escape.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(b'\\') => plain.extend(["/", &escape[2..]]),
            Some(byte) if byte.is_ascii_graphic() && !b"%?#".contains(&byte) => {
                plain.push(byte.into());
                plain += &escape[2..];
            }
            _ => plain.extend(["%", escape]),
        }
    }
    (plain != path).then(|| normalise(&plain).map(Cow::into_owned).unwrap_or(plain))
}

fn settle_escapes(mut bytes: &[u8]) -> Result<String, BadPath> {
    let mut settled = String::with_capacity(bytes.len());
    while let Some((&first, rest)) = bytes.split_first() {
        let digit =
            |at: usize| rest.get(at).and_then(|&it| char::from(it).to_digit(16)).ok_or(BadPath::BrokenEscape);
        let (byte, as_it_is) = match first {
            b'%' => {
                let byte = (digit(0)? * 16 + digit(1)?) as u8;
                (byte, byte.is_ascii_alphanumeric() || b"-._~".contains(&byte))
            }
            b'\\' | b'#' | ..=b' ' | 0x7f => return Err(BadPath::ForbiddenByte),
            _ => (first, first.is_ascii()),
        };
        match byte {
            0 => return Err(BadPath::ForbiddenByte),
            _ if as_it_is => settled.push(byte.into()),
            _ => settled += &format!("%{byte:02X}"),
        }
        bytes = &rest[if first == b'%' { 2 } else { 0 }..];
    }
    Ok(settled)
}

fn hides_a_parent(segment: &str) -> bool {
    let mut parts = segment.split("%2F").flat_map(|part| part.split("%5C"));
    parts.any(|part| part == ".." || part.starts_with("..;") || part.starts_with("..%3B"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_has_one_form() {
        for (given, expected) in [
            ("/", "/"),
            ("/a/b/", "/a/b/"),
            ("//a///b", "/a/b"),
            ("/a/./b/../c/.", "/a/c/"),
            ("/../../a", "/a"),
            ("/public/%2e%2E/%61dmin", "/admin"),
            ("/a%2fb%20c/é", "/a%2Fb%20c/%C3%A9"),
            ("/.well-known/..a/%252e%252e/", "/.well-known/..a/%252e%252e/"),
        ] {
            assert_eq!(normalise(given).as_deref(), Ok(expected));
            assert_eq!(normalise(expected).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn the_other_reading_has_its_punctuation_decoded() {
        assert_eq!(decoded("/%2Fa%5C.%2Fb%3Ac%20%25").as_deref(), Some("/a/b:c%20%25"));
        assert_eq!([decoded("/a/b"), decoded("/%C3%A9%20%3F")], [None, None]);
    }

    #[test]
    fn what_servers_disagree_on_is_refused() {
        for (given, expected) in [
            ("a", BadPath::NotAbsolute),
            ("/%", BadPath::BrokenEscape),
            ("/%+1", BadPath::BrokenEscape),
            ("/a%00", BadPath::ForbiddenByte),
            ("/a\\..\\b", BadPath::ForbiddenByte),
            ("/public/..%2fadmin", BadPath::HiddenParent),
            ("/public/a%5c%2e%2e%5cadmin", BadPath::HiddenParent),
            ("/public/..;/admin", BadPath::HiddenParent),
        ] {
            assert_eq!(normalise(given), Err(expected), "{given}");
        }
    }
}
