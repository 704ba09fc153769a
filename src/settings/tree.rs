//! Parses YAML or JSON into a tree that keeps each value's line and spelling.
//!
//! Spelling matters because `1.30` and `010` are valid label values that change when read as numbers.
//!
//! This module resolves anchors and merge keys itself, on the events of serde-saphyr's parser. The
//! crate only resolves them inside its serde deserializer. A tree whose shape is not known in advance
//! has to use `deserialize_any` there, which turns `1.30` into the float 1.3 and `0x1F` into 31, and
//! does not say whether a string was quoted. No option of serde-saphyr 2.2 turns that off.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::ConfigError;

pub const MAX_DEPTH: usize = 64;
/// The largest size of a file once its aliases are expanded.
pub const MAX_EXPANDED_BYTES: usize = 32 << 20;
/// The memory that a node takes, not counting its text and its children.
const NODE_BYTES: usize = size_of::<(String, Node)>();
/// The parser's anchor id for a node that has no anchor.
const NO_ANCHOR: usize = 0;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub line: u32,
    pub kind: Kind,
    /// The node is an unquoted scalar, which other parsers may take for a number or a boolean.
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

/// What a copy of a node costs.
#[derive(Clone, Copy)]
pub struct Footprint {
    pub bytes: usize,
    /// The levels of nesting below the node.
    depth: usize,
}

impl Footprint {
    fn add_child(&mut self, child: Self) {
        self.bytes += child.bytes;
        self.depth = self.depth.max(child.depth + 1);
    }
}

impl Node {
    pub fn new(line: u32, kind: Kind) -> Self {
        Self {
            line,
            kind,
            is_plain: false,
        }
    }

    /// How many leading keys of a path such as `.join.files[0].mode` exist under this node. The
    /// count stops at the first list.
    pub fn matching_keys(&self, path: &str) -> usize {
        let Some(path) = path.strip_prefix('.') else {
            return 0;
        };

        // A key may contain dots, as a label's does, so more than one key can match.
        let mut most = 0;
        for (key, child) in self.entries() {
            if let Some(rest) = path.strip_prefix(key.as_str())
                && (rest.is_empty() || rest.starts_with(['.', '[']))
            {
                most = most.max(1 + child.matching_keys(rest));
            }
        }
        most
    }

    /// The entries of a map. Any other node has none.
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
        let (_, node) = self.entries().iter().find(|(name, _)| name == key)?;
        Some(node)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        let Kind::Map(entries) = &mut self.kind else {
            return None;
        };
        let (_, node) = entries.iter_mut().find(|(name, _)| name == key)?;
        Some(node)
    }

    /// The number of items in a list or of keys in a map.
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
            entries.retain(|(name, _)| name != key);
        }
    }

    /// Empties a list and returns what it held.
    pub fn take_items(&mut self) -> Vec<Node> {
        match &mut self.kind {
            Kind::List(items) => std::mem::take(items),
            _ => Vec::new(),
        }
    }

    /// Adds the keys of `defaults` that this map lacks, at every depth. Any value that is not a map
    /// is kept as it is, even null.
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

    pub fn footprint(&self) -> Footprint {
        let mut total = Footprint {
            bytes: NODE_BYTES,
            depth: 0,
        };

        match &self.kind {
            Kind::Null => {}
            Kind::Text(text) => total.bytes += text.len(),
            Kind::List(items) => {
                for item in items {
                    total.add_child(item.footprint());
                }
            }
            Kind::Map(entries) => {
                for (key, value) in entries {
                    total.bytes += key.len();
                    total.add_child(value.footprint());
                }
            }
        }
        total
    }
}

/// Parses a file that must hold exactly one document.
pub fn parse_one(text: &str) -> Result<Node, ConfigError> {
    let mut documents = parse_all(text)?.into_iter();

    let Some(root) = documents.next() else {
        return Err(ConfigError::about_file(
            "the file is empty; write one with `davit init`",
        ));
    };
    if let Some(second) = documents.next() {
        let message = "a second document starts here; remove the `---` and keep one";
        return Err(ConfigError::at(second.line, message));
    }
    Ok(root)
}

/// Parses every document that is not empty.
pub fn parse_all(text: &str) -> Result<Vec<Node>, ConfigError> {
    let mut builder = Builder::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            let message = format!(
                "this is not valid YAML or JSON ({}); check the indentation, quotes and brackets",
                error.kind()
            );
            ConfigError::at(line_number(error.marker().line()), message)
        })?;
        builder.handle(event, line_number(span.start.line()))?;
    }
    Ok(builder.documents)
}

fn line_number(line: usize) -> u32 {
    u32::try_from(line).unwrap_or(u32::MAX)
}

/// Builds trees from the parser's events.
#[derive(Default)]
struct Builder {
    documents: Vec<Node>,
    /// The lists and maps that enclose the next event, the outermost first.
    unfinished: Vec<Collection>,
    anchors: BTreeMap<usize, Node>,
    expanded_bytes: usize,
}

/// A list or map whose end has not been read. A map's children alternate between key and value.
struct Collection {
    line: u32,
    anchor: usize,
    children: Vec<Node>,
}

impl Builder {
    fn handle(&mut self, event: Event<'_>, line: u32) -> Result<(), ConfigError> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let is_plain = style == ScalarStyle::Plain && tag.is_none();
                let node = scalar(text.into_owned(), is_plain, line);
                self.charge(node.footprint(), line)?;
                self.add(node, anchor)
            }
            Event::Alias(anchor) => self.expand_alias(anchor, line),
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                self.start_collection(anchor, line)
            }
            Event::SequenceEnd => self.end_collection(|items| Ok(Kind::List(items))),
            Event::MappingEnd => self.end_collection(build_map),
            _ => Ok(()),
        }
    }

    fn expand_alias(&mut self, anchor: usize, line: u32) -> Result<(), ConfigError> {
        // The parser rejects unknown anchors, so this one's node must be unfinished.
        let Some(node) = self.anchors.get(&anchor).cloned() else {
            return Err(ConfigError::at(
                line,
                "this alias is inside its own anchor; remove it",
            ));
        };

        self.charge(node.footprint(), line)?;
        self.add(node, NO_ANCHOR)
    }

    fn start_collection(&mut self, anchor: usize, line: u32) -> Result<(), ConfigError> {
        let footprint = Footprint {
            bytes: NODE_BYTES,
            depth: 1,
        };
        self.charge(footprint, line)?;

        self.unfinished.push(Collection {
            line,
            anchor,
            children: Vec::new(),
        });
        Ok(())
    }

    fn end_collection(
        &mut self,
        build: fn(Vec<Node>) -> Result<Kind, ConfigError>,
    ) -> Result<(), ConfigError> {
        let Some(collection) = self.unfinished.pop() else {
            return Ok(());
        };

        let kind = build(collection.children)?;
        self.add(Node::new(collection.line, kind), collection.anchor)
    }

    fn add(&mut self, node: Node, anchor: usize) -> Result<(), ConfigError> {
        if anchor != NO_ANCHOR {
            self.charge(node.footprint(), node.line)?;
            self.anchors.insert(anchor, node.clone());
        }

        if let Some(parent) = self.unfinished.last_mut() {
            parent.children.push(node);
        } else if node.kind != Kind::Null {
            self.documents.push(node);
        }
        Ok(())
    }

    /// Enforces the limits on depth and size, which stop a small file from expanding without bound.
    fn charge(&mut self, footprint: Footprint, line: u32) -> Result<(), ConfigError> {
        if self.unfinished.len() + footprint.depth > MAX_DEPTH {
            let message = format!("values nest more than {MAX_DEPTH} deep; flatten them");
            return Err(ConfigError::at(line, message));
        }

        self.expanded_bytes += footprint.bytes;
        if self.expanded_bytes > MAX_EXPANDED_BYTES {
            let limit = MAX_EXPANDED_BYTES >> 20;
            let message = format!("the file expands to more than {limit} MiB; use fewer aliases");
            return Err(ConfigError::at(line, message));
        }
        Ok(())
    }
}

fn scalar(text: String, is_plain: bool, line: u32) -> Node {
    let spells_null = matches!(text.as_str(), "" | "~" | "null" | "Null" | "NULL");
    let kind = if is_plain && spells_null {
        Kind::Null
    } else {
        Kind::Text(text)
    };

    Node {
        line,
        kind,
        is_plain,
    }
}

/// Builds a map from alternating keys and values, and applies YAML's merge key.
fn build_map(children: Vec<Node>) -> Result<Kind, ConfigError> {
    let mut entries = Vec::new();
    let mut line_by_key = BTreeMap::new();
    let mut merge_sources = Vec::new();

    for (key, mut value) in children.into_iter().tuples() {
        let line = key.line;
        let Kind::Text(key) = key.kind else {
            let message = "a key must be text; put quotes around a value with braces";
            return Err(ConfigError::at(line, message));
        };

        if key == "<<" {
            match value.kind {
                Kind::List(sources) => merge_sources.extend(sources),
                _ => merge_sources.push(value),
            }
            continue;
        }

        if let Some(first_line) = line_by_key.insert(key.clone(), line) {
            let message = format!("{key:?} is also on line {first_line}; keep one of the two");
            return Err(ConfigError::at(line, message));
        }
        value.line = line;
        entries.push((key, value));
    }

    // The map's own keys override merged ones, and an earlier source overrides a later one.
    for source in merge_sources {
        let Kind::Map(merged) = source.kind else {
            let message = "`<<` takes a map; point it at one, such as `*name`";
            return Err(ConfigError::at(source.line, message));
        };
        for (key, value) in merged {
            if line_by_key.insert(key.clone(), value.line).is_none() {
                entries.push((key, value));
            }
        }
    }
    Ok(Kind::Map(entries))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_merged_value_keeps_the_spelling_that_serde_saphyr_loses() {
        let text = "base: &base {version: 1.30, id: 0x1F}\ngroup: {<<: *base}";

        let ours = parse_one(text).unwrap();
        let theirs: Value = serde_saphyr::from_str(text).unwrap();

        let group = ours.get("group").unwrap();
        assert_eq!(group.get("version").and_then(Node::text), Some("1.30"));
        assert_eq!(group.get("id").and_then(Node::text), Some("0x1F"));
        assert_eq!(theirs["group"], json!({"version": 1.3, "id": 31}));
    }
}
