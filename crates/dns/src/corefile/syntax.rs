//! The Corefile's syntax: lines of words, each with an optional block of more lines.

use std::iter::Peekable;

use super::Remark;

const MAX_DEPTH: usize = 8;

#[derive(Debug, Clone)]
pub(super) struct Directive {
    pub line: usize,
    /// Never empty.
    pub words: Vec<String>,
    pub block: Option<Vec<Directive>>,
}

impl Directive {
    pub fn words(&self) -> Vec<&str> {
        self.words.iter().map(String::as_str).collect()
    }

    pub fn bytes(&self) -> usize {
        let words = self.words.iter().map(|word| word.len() + 1);
        words.chain(self.children().iter().map(Directive::bytes)).sum()
    }

    pub fn children(&self) -> &[Directive] {
        self.block.as_deref().unwrap_or_default()
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Token {
    Word(String),
    Open,
    Close,
    EndOfLine,
}

pub(super) fn parse(text: &str) -> Result<Vec<Directive>, Remark> {
    let mut tokens = Vec::new();
    let text = text.replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\n', '\r']));
    while let Some((line, mut rest)) = lines.next() {
        loop {
            rest = rest.trim_start();
            let token = if rest.is_empty() || rest.starts_with('#') {
                break;
            } else if let Some(quoted) = rest.strip_prefix('"') {
                let (word, after) = unquote(quoted, &mut lines.by_ref().map(|(_, text)| text))
                    .ok_or_else(|| Remark::at(line, "this quote is never closed; add a \""))?;
                rest = after;
                Token::Word(word)
            } else {
                let (word, after) =
                    rest.split_at(rest.find(|c: char| c.is_whitespace() || c == '#').unwrap_or(rest.len()));
                rest = after;
                match word {
                    "{" => Token::Open,
                    "}" => Token::Close,
                    _ => Token::Word(word.into()),
                }
            };
            tokens.push((line, token));
        }
        tokens.push((line, Token::EndOfLine));
    }
    block(&mut tokens.into_iter().peekable(), None, 0)
}

/// The text up to the closing quote, which may be on a later line, and what follows it there.
fn unquote<'a>(mut rest: &'a str, lines: &mut impl Iterator<Item = &'a str>) -> Option<(String, &'a str)> {
    let mut word = String::new();
    loop {
        match rest.split_once('"') {
            Some((before, after)) => match before.strip_suffix('\\') {
                Some(before) => {
                    word.extend([before, "\""]);
                    rest = after;
                }
                None => return Some((word + before, after)),
            },
            None => {
                word.extend([rest, "\n"]);
                rest = lines.next()?;
            }
        }
    }
}

fn block(
    tokens: &mut Peekable<impl Iterator<Item = (usize, Token)>>,
    opened: Option<usize>,
    depth: usize,
) -> Result<Vec<Directive>, Remark> {
    let mut directives: Vec<Directive> = Vec::new();
    while let Some((line, token)) = tokens.next() {
        match token {
            Token::EndOfLine => {}
            Token::Close if opened.is_some() => return Ok(directives),
            Token::Close => {
                return Err(Remark::at(line, "this } closes nothing; each { needs a space before it"));
            }
            Token::Open if depth == MAX_DEPTH => {
                return Err(Remark::at(
                    line,
                    format!("blocks are nested deeper than the limit of {MAX_DEPTH}"),
                ));
            }
            Token::Open => match directives.last_mut() {
                Some(Directive { block: place @ None, .. }) => {
                    *place = Some(block(tokens, Some(line), depth + 1)?)
                }
                _ => return Err(Remark::at(line, "this { follows no zone or plugin; put one before it")),
            },
            Token::Word(first) => {
                let mut words = vec![first];
                loop {
                    // A comma continues a server block's zones on the next line.
                    let continued = depth == 0 && words.last().is_some_and(|word| word.ends_with(','));
                    let belongs = |token: &Token| {
                        matches!(token, Token::Word(_)) || continued && *token == Token::EndOfLine
                    };
                    match tokens.next_if(|(_, token)| belongs(token)) {
                        Some((_, Token::Word(word))) => words.push(word),
                        Some(_) => {}
                        None => break,
                    }
                }
                directives.push(Directive { line, words, block: None });
            }
        }
    }
    match opened {
        Some(line) => Err(Remark::at(line, "this { is never closed; add a }")),
        None => Ok(directives),
    }
}
