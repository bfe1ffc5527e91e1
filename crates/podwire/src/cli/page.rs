//! Output for people and for scripts: aligned tables, colour on a terminal, and JSON.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write as _};

use anyhow::{Context, Result};
use clap::builder::styling::{AnsiColor, Style};
pub use podwire_diagnose::words::{counted, some_of};
use podwire_model::Printable;
use serde::Serialize;

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
}

/// All that gets onto a page is one of these, and so has been made printable.
#[derive(Clone)]
pub struct Text {
    text: String,
    style: Style,
}

impl Text {
    pub fn new(style: Style, text: impl Display) -> Text {
        Text { text: Printable(&text.to_string()).to_string(), style }
    }

    pub fn plain(text: impl Display) -> Text {
        Text::new(PLAIN, text)
    }

    /// With commas between, or a dash for none.
    pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> Text {
        let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
        if items.is_empty() { Text::new(FAINT, "-") } else { Text::plain(items.join(",")) }
    }

    fn width(&self) -> usize {
        self.text.chars().count()
    }
}

/// Paragraphs, with an empty line between them.
#[derive(Default)]
pub struct Page {
    colour: bool,
    text: String,
}

impl Page {
    pub fn for_stdout() -> Page {
        let unwanted = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Page { colour: io::stdout().is_terminal() && !unwanted, text: String::new() }
    }

    pub fn say(&mut self, text: Text) {
        self.rows(&[vec![text]]);
    }

    pub fn table(&mut self, headings: &[&str], mut rows: Vec<Vec<Text>>) {
        rows.insert(0, headings.iter().map(|heading| Text::new(STRONG, heading)).collect());
        self.rows(&rows);
    }

    /// For a feature that may not be in use.
    pub fn table_if_any(&mut self, headings: &[&str], rows: Vec<Vec<Text>>) {
        if !rows.is_empty() {
            self.table(headings, rows);
        }
    }

    /// A row's last cell may be as long as it likes; it widens no column.
    pub fn rows(&mut self, rows: &[Vec<Text>]) {
        let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
        for row in rows {
            for (width, cell) in widths.iter_mut().zip(row.split_last().map_or(&[][..], |(_, inner)| inner)) {
                *width = cell.width().max(*width);
            }
        }
        if !self.text.is_empty() && !rows.is_empty() {
            self.text.push('\n');
        }
        for row in rows {
            let mut gap = 0;
            for (cell, width) in row.iter().zip(&widths) {
                if !cell.text.is_empty() {
                    let style = if self.colour { cell.style } else { PLAIN };
                    self.text.extend(std::iter::repeat_n(' ', std::mem::take(&mut gap)));
                    let _ = write!(self.text, "{style}{}{style:#}", cell.text);
                }
                gap += width.saturating_sub(cell.width()) + 2;
            }
            self.text.push('\n');
        }
    }

    /// A paragraph whose lines are their pieces, with nothing between them.
    pub fn lines(&mut self, lines: &[Vec<Text>]) {
        if !self.text.is_empty() && !lines.is_empty() {
            self.text.push('\n');
        }
        for line in lines {
            for piece in line {
                let style = if self.colour { piece.style } else { PLAIN };
                let _ = write!(self.text, "{style}{}{style:#}", piece.text);
            }
            self.text.push('\n');
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

pub fn json(value: &impl Serialize) -> Result<String> {
    ascii(&serde_json::to_string_pretty(value)?)
}

pub fn json_line(value: &impl Serialize) -> Result<String> {
    ascii(&serde_json::to_string(value)?)
}

/// JSON lets some control characters stand as they are.
fn ascii(json: &str) -> Result<String> {
    let mut text = String::new();
    for c in json.chars() {
        match c {
            '\n' | ' '..='~' => text.push(c),
            _ => c.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(text, "\\u{unit:04x}"))?,
        }
    }
    Ok(text + "\n")
}

/// Breaks a text at its spaces, into lines shorter than `room` where its words allow.
pub fn wrap(text: &str, room: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() < room) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.into()),
        }
    }
    lines
}

/// One line on standard error, which may be a closed pipe.
pub fn aside(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", Printable(&text.to_string()));
}

/// An error with its causes. It may quote files and servers, and take several lines.
pub fn complain(error: &anyhow::Error) {
    format!("podwire: {error:#}").lines().for_each(aside);
}

/// A reader that has had enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write the output"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colour_takes_no_room_and_foreign_text_cannot_bring_its_own() {
        let mut page = Page { colour: true, ..Page::default() };
        page.rows(&[
            vec![Text::new(BAD, "a"), Text::plain("b")],
            vec![Text::plain("\x1b[2J\n"), Text::plain("")],
        ]);
        assert_eq!(page.text(), format!("\x1b[31ma\x1b[0m{}b\n\\u{{1b}}[2J\\n\n", " ".repeat(12)));
    }

    #[test]
    fn json_is_ascii_and_means_the_same() {
        let hostile = "\u{9b}2J\u{202e}\x7f\x1b😀";
        let text = json(&hostile).unwrap();
        assert!(text.trim_end().bytes().all(|byte| byte.is_ascii_graphic()), "{text:?}");
        assert_eq!(serde_json::from_str::<String>(&text).unwrap(), hostile);
    }
}
