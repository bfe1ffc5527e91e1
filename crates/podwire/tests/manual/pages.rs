//! The manual's pages, and what in them can be checked.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

#[derive(Default)]
pub struct Page {
    pub path: PathBuf,
    pub links: Vec<String>,
    pub anchors: Vec<String>,
    /// Lines that a reader might type: code in the text, and lines of code blocks that are no output.
    typed: Vec<String>,
}

impl Page {
    pub fn all() -> Vec<Page> {
        let folders =
            ["", "docs", "docs/reference"].map(|folder| fs::read_dir(repository().join(folder)).unwrap());
        let files = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
        files.filter(|path| path.extension().is_some_and(|ending| ending == "md")).map(Page::read).collect()
    }

    pub fn read(path: PathBuf) -> Page {
        let text = fs::read_to_string(&path).unwrap();
        let (mut page, mut gathered, mut is_shell) = (Page { path, ..Page::default() }, String::new(), false);
        for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => gathered.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    is_shell = kind == pulldown_cmark::CodeBlockKind::Fenced("sh".into());
                    gathered.clear();
                }
                Event::Text(text) => gathered += &text,
                Event::Code(code) => {
                    gathered += &code;
                    page.typed.push(code.into_string());
                }
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&gathered)),
                Event::End(TagEnd::CodeBlock) => {
                    let joined = gathered.replace("\\\n", " ");
                    let typed = joined
                        .lines()
                        .filter_map(|line| line.strip_prefix("$ ").or(is_shell.then_some(line)));
                    page.typed.extend(typed.map(String::from));
                }
                _ => {}
            }
        }
        page
    }

    /// The words after each `podwire` that starts a command.
    pub fn commands(&self) -> Vec<Vec<&str>> {
        let uncommented = self.typed.iter().filter_map(|line| line.split('#').next());
        let commands = uncommented.flat_map(|line| line.split(['|', ';', '&', '(', ')', '>']));
        let arguments = commands.filter_map(|command| {
            let bare = command.trim().trim_start_matches("sudo ").trim_start_matches("kubectl ");
            bare.trim_start_matches("dist/").strip_prefix("podwire ")
        });
        let words = arguments.map(|rest| rest.split_whitespace().map(|word| word.trim_matches(['[', ']'])));
        // What follows `--` is another program's.
        words.map(|words| words.take_while(|&word| word != "--").collect()).collect()
    }

    /// The names after each `--set`.
    pub fn values(&self) -> Vec<&str> {
        let settings = self.typed.iter().flat_map(|line| line.split("--set ").skip(1));
        settings.filter_map(|setting| setting.trim_start_matches('\'').split(['=', '[']).next()).collect()
    }
}

/// As GitHub makes it from a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|&letter| letter.is_alphanumeric() || " -_".contains(letter));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}
