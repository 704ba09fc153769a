//! YAML or JSON as a tree that keeps each value's line and spelling.
//!
//! Spelling matters because `1.10` and `010` are good label values and poor numbers.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::Fault;

pub const MAX_DEPTH: usize = 64;
/// What a file may come to once its aliases are expanded.
pub const MAX_EXPANDED_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub line: u32,
    pub kind: Kind,
    /// A scalar without quotes, which other readers may take for a number or a boolean.
    pub is_plain: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Text(String),
    List(Vec<Node>),
    /// Each value carries the line of its key.
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn new(line: u32, kind: Kind) -> Self {
        let is_plain = false;
        Self {
            line,
            kind,
            is_plain,
        }
    }

    /// How many keys of a path such as `.join.files[0].mode` it has, up to the first list.
    pub fn reach(&self, path: &str) -> usize {
        match (&self.kind, path.strip_prefix('.')) {
            (Kind::Map(entries), Some(path)) => {
                let steps = entries.iter().filter_map(|(key, node)| {
                    let rest = path.strip_prefix(key.as_str())?;
                    (rest.is_empty() || rest.starts_with(['.', '['])).then(|| 1 + node.reach(rest))
                });
                steps.max().unwrap_or(0)
            }
            _ => 0,
        }
    }

    /// Of a map. Any other node has none.
    pub fn entries(&self) -> &[(String, Node)] {
        match &self.kind {
            Kind::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let Kind::Map(entries) = &self.kind else {
            return None;
        };
        entries.iter().find(|(k, _)| k == key).map(|(_, node)| node)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        let Kind::Map(entries) = &mut self.kind else {
            return None;
        };
        let (_, node) = entries.iter_mut().find(|(k, _)| k == key)?;
        Some(node)
    }

    /// The items of a list or the keys of a map.
    pub fn len(&self) -> usize {
        match &self.kind {
            Kind::Null | Kind::Text(_) => 0,
            Kind::List(items) => items.len(),
            Kind::Map(entries) => entries.len(),
        }
    }

    /// Whether `key` is there and not null.
    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some_and(|node| node.kind != Kind::Null)
    }

    pub fn remove(&mut self, key: &str) {
        if let Kind::Map(entries) = &mut self.kind {
            entries.retain(|(k, _)| k != key);
        }
    }

    /// Empties a list and returns what it held.
    pub fn take_items(&mut self) -> Vec<Node> {
        match &mut self.kind {
            Kind::List(items) => std::mem::take(items),
            _ => Vec::new(),
        }
    }

    /// Merges maps at every depth. Any other value of `self` stands, null included.
    pub fn fill_from(&mut self, defaults: Node) {
        let (Kind::Map(entries), Kind::Map(defaults)) = (&mut self.kind, defaults.kind) else {
            return;
        };
        let mut defaults: BTreeMap<String, Node> = defaults.into_iter().collect();
        for (key, node) in entries.iter_mut() {
            if let Some(default) = defaults.remove(key) {
                node.fill_from(default);
            }
        }
        entries.extend(defaults);
    }

    /// The memory that a copy takes, and its depth.
    pub fn measure(&self) -> (usize, usize) {
        let add = |(bytes, depth): (usize, usize), (more, below): (usize, usize)| {
            (bytes + more, depth.max(below + 1))
        };
        let own = (size_of::<(String, Node)>(), 0);
        match &self.kind {
            Kind::Null => own,
            Kind::Text(text) => (own.0 + text.len(), 0),
            Kind::List(items) => items.iter().map(Node::measure).fold(own, add),
            Kind::Map(entries) => entries.iter().fold(own, |sum, (key, node)| {
                add((sum.0 + key.len(), sum.1), node.measure())
            }),
        }
    }
}

/// Reads a file that must hold exactly one document.
pub fn parse_one(text: &str) -> Result<Node, Fault> {
    let mut documents = parse_all(text)?.into_iter();
    match (documents.next(), documents.next()) {
        (Some(root), None) => Ok(root),
        (None, _) => Err(Fault::unplaced(
            "the file is empty; write one with `davit init`",
        )),
        (_, Some(second)) => Err(Fault::at(
            second.line,
            "a second document starts here; remove the `---` and keep one",
        )),
    }
}

/// Reads every document that is not empty.
pub fn parse_all(text: &str) -> Result<Vec<Node>, Fault> {
    let mut builder = Builder::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            let message = format!(
                "this is not valid YAML or JSON ({}); check the indentation, quotes and brackets",
                error.kind()
            );
            Fault::at(line_number(error.marker().line()), message)
        })?;
        builder.take(event, line_number(span.start.line()))?;
    }
    Ok(builder.documents)
}

fn line_number(line: usize) -> u32 {
    u32::try_from(line).unwrap_or(u32::MAX)
}

#[derive(Default)]
struct Builder {
    documents: Vec<Node>,
    open: Vec<Open>,
    anchors: BTreeMap<usize, Node>,
    bytes: usize,
}

/// A list or map whose end has not been read. A map's children alternate between key and value.
struct Open {
    line: u32,
    anchor: usize,
    children: Vec<Node>,
}

impl Builder {
    fn take(&mut self, event: Event<'_>, line: u32) -> Result<(), Fault> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let spells_null = matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                let is_plain = style == ScalarStyle::Plain && tag.is_none();
                let kind = if spells_null && is_plain {
                    Kind::Null
                } else {
                    Kind::Text(text.into_owned())
                };
                let node = Node {
                    line,
                    kind,
                    is_plain,
                };
                self.charge(node.measure(), line)?;
                self.add(node, anchor)
            }
            Event::Alias(anchor) => {
                let looped = || Fault::at(line, "this alias is inside its own anchor; remove it");
                let node = self.anchors.get(&anchor).ok_or_else(looped)?.clone();
                self.charge(node.measure(), line)?;
                self.add(node, 0)
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                self.charge((size_of::<(String, Node)>(), 1), line)?;
                let children = Vec::new();
                self.open.push(Open {
                    line,
                    anchor,
                    children,
                });
                Ok(())
            }
            Event::SequenceEnd => self.close(|items| Ok(Kind::List(items))),
            Event::MappingEnd => self.close(pair_up),
            _ => Ok(()),
        }
    }

    fn close(&mut self, build: fn(Vec<Node>) -> Result<Kind, Fault>) -> Result<(), Fault> {
        let Some(open) = self.open.pop() else {
            return Ok(());
        };
        let (line, kind) = (open.line, build(open.children)?);
        self.add(Node::new(line, kind), open.anchor)
    }

    fn add(&mut self, node: Node, anchor: usize) -> Result<(), Fault> {
        if anchor != 0 {
            self.charge(node.measure(), node.line)?;
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push(node),
            None if node.kind == Kind::Null => {}
            None => self.documents.push(node),
        }
        Ok(())
    }

    fn charge(&mut self, (bytes, depth): (usize, usize), line: u32) -> Result<(), Fault> {
        self.bytes += bytes;
        if self.open.len() + depth > MAX_DEPTH {
            let message = format!("values nest more than {MAX_DEPTH} deep; flatten them");
            return Err(Fault::at(line, message));
        }
        if self.bytes > MAX_EXPANDED_BYTES {
            let limit = MAX_EXPANDED_BYTES >> 20;
            let message = format!("the file expands to more than {limit} MiB; use fewer aliases");
            return Err(Fault::at(line, message));
        }
        Ok(())
    }
}

/// Makes a map of alternating keys and values, and applies YAML's merge key.
fn pair_up(children: Vec<Node>) -> Result<Kind, Fault> {
    let mut entries = Vec::new();
    let mut lines = BTreeMap::new();
    let mut merged = Vec::new();
    for (key, mut value) in children.into_iter().tuples() {
        let line = key.line;
        let Kind::Text(key) = key.kind else {
            let message = "a key must be text; put quotes around a value with braces";
            return Err(Fault::at(line, message));
        };
        if key == "<<" {
            match value.kind {
                Kind::List(sources) => merged.extend(sources),
                _ => merged.push(value),
            }
        } else if let Some(first) = lines.insert(key.clone(), line) {
            let message = format!("{key:?} is also on line {first}; keep one of the two");
            return Err(Fault::at(line, message));
        } else {
            value.line = line;
            entries.push((key, value));
        }
    }
    for source in merged {
        let Kind::Map(more) = source.kind else {
            let message = "`<<` takes a map; point it at one, such as `*name`";
            return Err(Fault::at(source.line, message));
        };
        let is_new = |(key, node): &(String, Node)| lines.insert(key.clone(), node.line).is_none();
        entries.extend(more.into_iter().filter(is_new));
    }
    Ok(Kind::Map(entries))
}
