//! A backend's HTTP/1.1 response, out of the bytes that have come so far.

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes, BytesMut};
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, Version};
use httparse::{EMPTY_HEADER, Header, ParserConfig, Status};
use hyper::body::Frame;

use super::Failure::{self, Malformed};
use crate::config::BUFFER;
use crate::hop;

const MOST_FIELDS: usize = 100;

/// What comes next in a body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    Length(u64),
    UntilClose,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
    Done,
}

/// Takes a head off `input`, if a whole one is there. `spare` gives a map to fill.
pub(super) fn head(
    input: &mut BytesMut,
    spare: impl FnOnce(StatusCode) -> HeaderMap,
) -> Result<Option<Response<()>>, Failure> {
    if input.is_empty() {
        return Ok(None);
    }
    let (mut parsed, mut room) =
        (httparse::Response::new(&mut []), [const { MaybeUninit::uninit() }; MOST_FIELDS]);
    let status = ParserConfig::default().parse_response_with_uninit_headers(&mut parsed, input, &mut room);
    let Some(length) = complete(status.or(Err(Malformed))?, input)? else { return Ok(None) };
    let mut head = Response::new(());
    *head.status_mut() = parsed.code.and_then(|code| StatusCode::from_u16(code).ok()).ok_or(Malformed)?;
    *head.version_mut() = if parsed.version == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 };
    *head.headers_mut() = fields(parsed.headers, &input[..length], spare(head.status()))?;
    input.advance(length);
    Ok(Some(head))
}

/// Waiting for more is an error once the buffer is full.
fn complete<T>(status: Status<T>, input: &[u8]) -> Result<Option<T>, Failure> {
    match status {
        Status::Complete(parsed) => Ok(Some(parsed)),
        Status::Partial if input.len() < BUFFER => Ok(None),
        Status::Partial => Err(Malformed),
    }
}

/// The values share one copy of `text`, in which they lie.
fn fields(parsed: &[Header], text: &[u8], mut fields: HeaderMap) -> Result<HeaderMap, Failure> {
    let copy = Bytes::copy_from_slice(text);
    fields.clear();
    // It says only what HTTP/1.1 implies, and most responses have it.
    let says_nothing = |it: &Header| it.value == b"keep-alive" && it.name.eq_ignore_ascii_case("connection");
    for Header { name, value } in parsed.iter().filter(|it| !says_nothing(it)) {
        let start = if value.is_empty() { 0 } else { value.as_ptr().addr() - text.as_ptr().addr() };
        let value = HeaderValue::from_maybe_shared(copy.slice(start..start + value.len()));
        fields.append(HeaderName::from_bytes(name.as_bytes()).or(Err(Malformed))?, value.or(Err(Malformed))?);
    }
    Ok(fields)
}

/// Not after a response with two framings, of which the backend may have meant the other.
pub(super) fn keeps_alive(head: &Response<()>) -> bool {
    let headers = head.headers();
    head.version() == Version::HTTP_11
        && head.status() != StatusCode::SWITCHING_PROTOCOLS
        && !hop::has_token(headers, CONNECTION, "close")
        && !(headers.contains_key(TRANSFER_ENCODING) && headers.contains_key(CONTENT_LENGTH))
}

impl Framing {
    /// Leaves at most one `Content-Length`. Codings other than `chunked` are refused by [`hop::strip`].
    pub fn of(head: &mut Response<()>, asked_for_head: bool) -> Result<Framing, Failure> {
        let number = |value: &HeaderValue| {
            let digits = value.to_str().ok().filter(|it| it.bytes().all(|byte| byte.is_ascii_digit()));
            digits.and_then(|it| it.parse::<i64>().ok()).map(i64::unsigned_abs).ok_or(Malformed)
        };
        let mut lengths = head.headers().get_all(CONTENT_LENGTH).iter().map(number).peekable();
        let length = lengths.next().transpose()?;
        if let (Some(length), Some(_)) = (length, lengths.peek()) {
            if !lengths.all(|other| other == Ok(length)) {
                return Err(Malformed);
            }
            head.headers_mut().insert(CONTENT_LENGTH, length.into());
        }
        Ok(match length {
            _ if asked_for_head || matches!(head.status().as_u16(), 101 | 204 | 304) => Framing::Done,
            _ if head.headers().contains_key(TRANSFER_ENCODING) => Framing::ChunkSize,
            Some(0) => Framing::Done,
            Some(length) => Framing::Length(length),
            None => Framing::UntilClose,
        })
    }

    /// None if more must come first, or the body is done.
    pub fn next(&mut self, input: &mut BytesMut) -> Result<Option<Frame<Bytes>>, Failure> {
        while !input.is_empty() {
            let mut data = |most: u64| {
                let data = input.split_to(most.min(input.len() as u64) as usize).freeze();
                (most - data.len() as u64, Ok(Some(Frame::data(data))))
            };
            match *self {
                Framing::Done => break,
                Framing::UntilClose => return data(u64::MAX).1,
                Framing::Length(length) => {
                    let (left, frame) = data(length);
                    *self = if left == 0 { Framing::Done } else { Framing::Length(left) };
                    return frame;
                }
                Framing::Chunk(length) => {
                    let (left, frame) = data(length);
                    *self = if left == 0 { Framing::ChunkEnd } else { Framing::Chunk(left) };
                    return frame;
                }
                // httparse would read an empty line as the last chunk.
                Framing::ChunkSize if !input[0].is_ascii_hexdigit() => return Err(Malformed),
                Framing::ChunkSize => {
                    let status = httparse::parse_chunk_size(input).or(Err(Malformed))?;
                    let Some((line, size)) = complete(status, input)? else { break };
                    input.advance(line);
                    *self = if size == 0 { Framing::Trailers } else { Framing::Chunk(size) };
                }
                Framing::ChunkEnd => {
                    match input[..] {
                        [b'\r'] => break,
                        [b'\r', b'\n', ..] => input.advance(2),
                        _ => return Err(Malformed),
                    }
                    *self = Framing::ChunkSize;
                }
                Framing::Trailers => {
                    let mut room = [EMPTY_HEADER; MOST_FIELDS];
                    let status = httparse::parse_headers(input, &mut room).or(Err(Malformed))?;
                    let Some((length, parsed)) = complete(status, input)? else { break };
                    let trailers = (!parsed.is_empty())
                        .then(|| fields(parsed, &input[..length], HeaderMap::new()))
                        .transpose()?;
                    input.advance(length);
                    *self = Framing::Done;
                    return Ok(trailers.map(Frame::trailers));
                }
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The body with its trailers and what is left over, when `text` comes in pieces of that size.
    fn decode(text: &str, piece: usize) -> Result<String, Failure> {
        let (mut input, mut framing, mut body) = (BytesMut::new(), None, String::new());
        for piece in text.as_bytes().chunks(piece) {
            input.extend_from_slice(piece);
            if framing.is_none() {
                framing = head(&mut input, |_| HeaderMap::new())?
                    .map(|mut head| Framing::of(&mut head, false))
                    .transpose()?;
            }
            let Some(framing) = &mut framing else { continue };
            while let Some(frame) = framing.next(&mut input)? {
                body += &match frame.into_data() {
                    Ok(data) => data.escape_ascii().to_string(),
                    Err(frame) => format!("{:?}", frame.trailers_ref().unwrap()),
                };
            }
        }
        let rest = format!("{body}|{}", input.escape_ascii());
        if framing == Some(Framing::Done) { Ok(rest) } else { Err(Failure::Broken) }
    }

    #[test]
    fn a_response_is_read_alike_however_it_is_cut_up() {
        let chunked = |body| format!("200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{body}");
        for (response, expected) in [
            (
                "200 OK\r\nEmpty:\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nhimore".into(),
                Ok("hi|more"),
            ),
            ("304\r\nContent-Length: 2\r\n\r\nhi".into(), Ok("|hi")),
            ("200 OK\r\nContent-Length: +2\r\n\r\nhi".into(), Err(Malformed)),
            ("200 OK\r\nContent-Length: 18446744073709551615\r\n\r\n".into(), Err(Malformed)),
            ("200 OK\r\nContent-Length : 2\r\n\r\nhi".into(), Err(Malformed)),
            ("099 Odd\r\n\r\n".into(), Err(Malformed)),
            (chunked("2;a=b\r\nhi\r\nA\r\n0123456789\r\n0\r\n\r\nmore"), Ok("hi0123456789|more")),
            (chunked("2\r\nhi\r\n0\r\nSum: 7\r\n\r\n"), Ok(r#"hi{"sum": "7"}|"#)),
            (chunked("2\r\nhi\r\n0\r\n"), Err(Failure::Broken)),
            (chunked("2\r\nhi\r\n\r\n\r\n"), Err(Malformed)),
            (chunked("2\r\nhigh\r\n0\r\n\r\n"), Err(Malformed)),
            (chunked("10000000000000002\r\nhi\r\n0\r\n\r\n"), Err(Malformed)),
        ] {
            let text: String = format!("HTTP/1.1 {response}");
            for piece in 1..=text.len() {
                assert_eq!(decode(&text, piece), expected.map(String::from), "{text:?} by {piece}");
            }
        }
        assert_eq!(
            decode(&format!("HTTP/1.1 {}", chunked(&format!("1;{}", "a".repeat(BUFFER)))), 4096),
            Err(Malformed)
        );
    }
}
