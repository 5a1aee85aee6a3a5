//! YAML as a tree that keeps what a plain loader drops: lines, repeated keys, and syntax that readers disagree on.

use saphyr_parser::{Event, Parser, ScalarStyle};
use serde_json::{Map, Value};

use super::Fault;
use super::lines::{indent_of, indented};

const DEPTH: usize = 64;

#[derive(Debug)]
pub struct Node {
    pub line: usize,
    pub kind: Kind,
}

#[derive(Debug)]
pub enum Kind {
    Null,
    Text(String, ScalarStyle),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Debug)]
pub struct Entry {
    pub key: String,
    pub line: usize,
    pub column: usize,
    pub value: Node,
}

impl Node {
    pub fn entries(&self) -> &[Entry] {
        if let Kind::Map(entries) = &self.kind { entries } else { &[] }
    }

    pub fn items(&self) -> &[Node] {
        if let Kind::List(items) = &self.kind { items } else { &[] }
    }

    pub fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Entry> {
        self.entries().iter().filter(move |entry| entry.key == key)
    }

    /// Of a repeated key, the last counts.
    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().rfind(|entry| entry.key == key)
    }

    pub fn text(&self) -> Option<&str> {
        if let Kind::Text(text, _) = &self.kind { Some(text) } else { None }
    }

    pub fn text_at(&self, key: &str) -> Option<&str> {
        self.get(key)?.value.text()
    }

    /// The texts in a list.
    pub fn texts(&self) -> Vec<&str> {
        self.items().iter().filter_map(Self::text).collect()
    }

    /// Every scalar is a string, and a map with a repeated key is `null`.
    pub fn json(&self) -> Value {
        match &self.kind {
            Kind::Null => Value::Null,
            Kind::Text(text, _) => text.as_str().into(),
            Kind::List(items) => items.iter().map(Self::json).collect(),
            Kind::Map(entries) => {
                let map: Map<_, _> = entries.iter().map(|entry| (entry.key.clone(), entry.value.json())).collect();
                if map.len() == entries.len() { map.into() } else { Value::Null }
            }
        }
    }
}

pub struct Document {
    pub root: Node,
    /// Syntax that can hide a key from one reader and show it to another.
    pub oddities: Vec<Fault>,
}

pub fn parse(text: &str) -> Result<Document, Fault> {
    // Some readers end a line at these, and others do not.
    if let Some(at) = text.find(['\r', '\0']) {
        return Err(invalid(super::lines::line_at(text, at), "it has a lone carriage return or a NUL"));
    }
    let mut reader = Reader { parser: Parser::new_from_str(text), lines: text.lines().collect(), oddities: Vec::new() };
    let root = reader.node(0)?.map_or(Node { line: 1, kind: Kind::Null }, |(root, _)| root);
    match reader.node(0)? {
        Some((second, _)) if !matches!(second.kind, Kind::Null) => {
            Err(invalid(second.line, "a second document starts"))
        }
        _ => Ok(Document { root, oddities: reader.oddities }),
    }
}

fn invalid(line: usize, cause: &str) -> Fault {
    Fault::new(line, format!("the YAML cannot be read ({cause})"), "correct it, and quote values that hold punctuation")
}

struct Reader<'a> {
    parser: Parser<'a, saphyr_parser::StrInput<'a>>,
    lines: Vec<&'a str>,
    oddities: Vec<Fault>,
}

impl Reader<'_> {
    /// The next node and its column, or `None` at the end of a collection or of the text.
    fn node(&mut self, depth: usize) -> Result<Option<(Node, usize)>, Fault> {
        let (event, start) = loop {
            match self.parser.next_event().transpose().map_err(|error| invalid(error.marker().line(), error.info()))? {
                Some((Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _)) => {}
                Some((event, span)) => break (event, span.start),
                None => return Ok(None),
            }
        };
        let line = start.line();
        if depth > DEPTH {
            return Err(invalid(line, "it is nested too deeply"));
        }
        if let Event::Scalar(_, _, anchor, tag) | Event::SequenceStart(anchor, tag) | Event::MappingStart(anchor, tag) =
            &event
            && (*anchor != 0 || tag.is_some())
        {
            self.odd(line, if tag.is_some() { "a tag" } else { "an anchor" });
        }
        let kind = match event {
            Event::Scalar(text, ScalarStyle::Plain, ..) if matches!(&*text, "" | "~" | "null") => Kind::Null,
            Event::Scalar(text, style, ..) => Kind::Text(text.into_owned(), style),
            Event::Alias(_) => Kind::Null,
            Event::SequenceStart(..) => {
                let mut items = Vec::new();
                while let Some((item, _)) = self.node(depth + 1)? {
                    items.push(item);
                }
                Kind::List(items)
            }
            Event::MappingStart(..) => Kind::Map(self.entries(depth + 1)?),
            _ => return Ok(None),
        };
        Ok(Some((Node { line, kind }, start.col())))
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, Fault> {
        let mut entries = Vec::new();
        while let Some((Node { line, kind }, column)) = self.node(depth)? {
            let written = self.lines.get(line.wrapping_sub(1)).copied().unwrap_or_default();
            let key = match kind {
                Kind::Text(key, style) => {
                    let spelt = || written.chars().skip(column + 1).take(key.chars().count()).eq(key.chars());
                    if key == "<<" {
                        self.odd(line, "a merge key");
                    } else if written[indent_of(written)..].starts_with('?')
                        || (style == ScalarStyle::DoubleQuoted && !spelt())
                    {
                        self.odd(line, "an escaped key");
                    }
                    key
                }
                _ => {
                    self.odd(line, "a key that is not text");
                    String::new()
                }
            };
            let Some((value, _)) = self.node(depth)? else { break };
            entries.push(Entry { key, line, column, value });
        }
        Ok(entries)
    }

    fn odd(&mut self, line: usize, what: &str) {
        let message = format!("it has {what}, with which YAML readers can see different tools");
        self.oddities.push(Fault::new(line, message, "write the key and its value out plainly"));
    }
}

/// A JSON string is also a YAML string.
pub fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

/// A key whose value is a text of several lines.
pub fn block(key: &str, text: &str) -> String {
    if text.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t')) {
        return format!("{key}: {}\n", quoted(text));
    }
    let depth = if text.trim_start_matches('\n').starts_with([' ', '\t']) { "2" } else { "" };
    format!("{key}: |{depth}\n{}", indented(text, 2))
}
