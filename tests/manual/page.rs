//! Reads a Markdown file into the parts that the tests check.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use walkdir::{DirEntry, WalkDir};

#[derive(Default)]
pub struct Page {
    /// Relative to the repository's root.
    pub path: PathBuf,
    /// The anchors that GitHub gives the headings.
    pub anchors: BTreeSet<String>,
    /// The targets of links and images.
    pub links: Vec<Snippet>,
    pub inline_code: Vec<Snippet>,
    pub blocks: Vec<Block>,
}

pub struct Snippet {
    pub line: usize,
    pub text: String,
}

pub struct Block {
    pub line: usize,
    pub language: String,
    /// The KIND in a line `<!-- check: KIND -->` directly above the block.
    pub marker: Option<String>,
    pub text: String,
}

pub fn in_repository(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read(path: impl AsRef<Path>) -> String {
    let path = in_repository(path);
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Every Markdown file of the repository.
pub fn all_pages() -> Vec<Page> {
    let root = in_repository("");
    let walk = WalkDir::new(&root).min_depth(1).sort_by_file_name();

    let mut pages = Vec::new();
    for entry in walk.into_iter().filter_entry(is_source) {
        let entry = entry.unwrap();
        let path = entry.path().strip_prefix(&root).unwrap();
        if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(Page::parse(path, &read(path)));
        }
    }

    let has_manual = pages.iter().any(|page| page.path.starts_with("docs"));
    assert!(has_manual, "the search for pages has missed docs/");
    pages
}

fn is_source(entry: &DirEntry) -> bool {
    entry.file_name() != "target" && entry.file_name() != ".git"
}

/// Runs a check on every page, and fails with all the errors that it finds.
#[track_caller]
pub fn check_all_pages(errors_in: impl Fn(&Page) -> Vec<String>) {
    let errors: Vec<String> = all_pages().iter().flat_map(errors_in).collect();
    assert!(errors.is_empty(), "\n{}\n", errors.join("\n"));
}

impl Page {
    pub fn parse(path: impl AsRef<Path>, markdown: &str) -> Self {
        let mut page = Self {
            path: path.as_ref().to_owned(),
            ..Self::default()
        };

        // The text since the start of the last heading or code block.
        let mut text = String::new();
        let mut marker = None;
        for (event, range) in Parser::new_ext(markdown, Options::ENABLE_TABLES).into_offset_iter() {
            let line = markdown[..range.start].matches('\n').count() + 1;
            match event {
                Event::Html(html) => marker = marker_in(&html),
                Event::Text(part) => text.push_str(&part),
                Event::Code(code) => {
                    text.push_str(&code);
                    page.inline_code.push(Snippet::new(line, &code));
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(Snippet::new(line, &dest_url));
                }
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    page.blocks.push(Block {
                        line,
                        language: language_of(&kind),
                        marker: marker.take(),
                        text: String::new(),
                    });
                }
                Event::End(TagEnd::CodeBlock) => {
                    page.blocks.last_mut().unwrap().text = std::mem::take(&mut text);
                }
                Event::Start(Tag::Heading { .. }) => {
                    text.clear();
                    marker = None;
                }
                Event::End(TagEnd::Heading(_)) => page.add_anchor(&text),
                Event::Start(_) => marker = None,
                _ => {}
            }
        }
        page
    }

    /// GitHub numbers the anchors of a heading that is repeated.
    fn add_anchor(&mut self, heading: &str) {
        let first_choice = anchor_of(heading);

        let mut anchor = first_choice.clone();
        let mut repeats = 0;
        while self.anchors.contains(&anchor) {
            repeats += 1;
            anchor = format!("{first_choice}-{repeats}");
        }
        self.anchors.insert(anchor);
    }

    /// The commands in `sh` blocks, and those after a prompt in `console` blocks.
    pub fn shell_commands(&self) -> Vec<Snippet> {
        let mut commands = Vec::new();
        for block in &self.blocks {
            let prompt = match block.language.as_str() {
                "sh" => "",
                "console" => "$ ",
                _ => continue,
            };

            let joined = block.text.replace("\\\n", " ");
            for line in joined.lines() {
                if let Some(command) = line.strip_prefix(prompt) {
                    commands.push(Snippet::new(block.line, command));
                }
            }
        }
        commands
    }

    pub fn error_at(&self, line: usize, message: &str) -> String {
        format!("{}:{line}: {message}", self.path.display())
    }
}

impl Snippet {
    fn new(line: usize, text: &str) -> Self {
        Self {
            line,
            text: text.to_owned(),
        }
    }
}

pub fn anchor_of(heading: &str) -> String {
    let mut anchor = heading.to_lowercase().replace(' ', "-");
    anchor.retain(|character| character.is_alphanumeric() || matches!(character, '-' | '_'));
    anchor
}

fn marker_in(html: &str) -> Option<String> {
    let kind = html.trim().strip_prefix("<!-- check: ")?;
    kind.strip_suffix(" -->").map(str::to_owned)
}

fn language_of(kind: &CodeBlockKind) -> String {
    match kind {
        CodeBlockKind::Fenced(language) => language.to_string(),
        CodeBlockKind::Indented => String::new(),
    }
}

/// The other tests choose blocks by their language, so a block under another name would escape them.
#[test]
fn every_code_block_names_a_known_language() {
    const LANGUAGES: [&str; 9] = [
        "console", "ini", "json", "mermaid", "promql", "rust", "sh", "text", "yaml",
    ];

    check_all_pages(|page| {
        let mut errors = Vec::new();
        for block in &page.blocks {
            if !LANGUAGES.contains(&block.language.as_str()) {
                let message = format!("give this block one of the languages {LANGUAGES:?}");
                errors.push(page.error_at(block.line, &message));
            }
        }
        errors
    });
}

#[test]
fn headings_get_the_anchors_that_github_gives_them() {
    let markdown = "# The autoscaler's flags\n## `davit why pod`\n## Limits\n## Limits\n";

    let page = Page::parse("example.md", markdown);

    assert_eq!(
        Vec::from_iter(page.anchors),
        [
            "davit-why-pod",
            "limits",
            "limits-1",
            "the-autoscalers-flags"
        ]
    );
}
