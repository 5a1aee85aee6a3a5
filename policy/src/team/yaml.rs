//! YAML as a tree that keeps what a plain loader drops: lines, repeated keys, and syntax that readers disagree on.

use std::borrow::Cow;

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError};
use serde_json::{Map, Value};

use super::Fault;
use super::lines::{indent_of, indented, line_at};

const DEPTH: usize = 64;
const MOVES: usize = 64;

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
    /// The value goes on at least to this line, however that is indented.
    pub reaches: usize,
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

/// Reads as Claude Code does, which lets a closing bracket stand further left than YAML allows.
pub fn parse(text: &str) -> Result<Document, Fault> {
    parse_with(text, |line| line.trim_start().starts_with([']', '}']))
}

/// Reads as Goose does, which ignores the indentation of every line inside brackets and quotes.
pub fn parse_loosely(text: &str) -> Result<Document, Fault> {
    parse_with(text, |_| true)
}

/// The parser is strict, so the lines that it finds too far left are moved if `may_move` says so. Inside brackets
/// and quotes that changes no value.
fn parse_with(text: &str, may_move: fn(&str) -> bool) -> Result<Document, Fault> {
    // Some readers end a line at these, and others do not.
    if let Some(at) = text.find(['\r', '\0']) {
        return Err(invalid(line_at(text, at), "it has a lone carriage return or a NUL"));
    }
    let (mut text, mut moves) = (Cow::from(text), 0);
    loop {
        let error = match Reader::new(&text).document() {
            Ok(document) => return Ok(document),
            Err(error) => error,
        };
        let (line, column) = (error.marker().line(), error.marker().col());
        let from_line = || text.split_inclusive('\n').skip(line.saturating_sub(1));
        let too_far_left = match error.info() {
            "invalid indentation" | "invalid indentation in flow construct" => line..line + 1,
            "invalid indentation in quoted scalar" => {
                line + 1..line + 1 + line_feeds_in_quotes(from_line().flat_map(str::chars).skip(column))
            }
            _ => 0..0,
        };
        moves += 1;
        if moves > MOVES || too_far_left.is_empty() || !from_line().next().is_some_and(may_move) {
            return Err(invalid(line, error.info()));
        }
        let moved = |(at, line)| if too_far_left.contains(&(at + 1)) { indented(line, 16) } else { line.into() };
        text = text.split_inclusive('\n').enumerate().map(moved).collect::<String>().into();
    }
}

fn line_feeds_in_quotes(text: impl Iterator<Item = char>) -> usize {
    let (mut text, mut count) = (text.peekable(), 0);
    let quote = text.next();
    while let Some(c) = text.next() {
        match c {
            '\n' => count += 1,
            '\\' if quote == Some('"') => drop(text.next_if(|next| *next != '\n')),
            '\'' if quote == Some(c) && text.next_if_eq(&c).is_some() => {}
            _ if quote == Some(c) => break,
            _ => {}
        }
    }
    count
}

fn invalid(line: usize, cause: &str) -> Fault {
    Fault::new(line, format!("the YAML cannot be read ({cause})"), "correct it, and quote values that hold punctuation")
}

struct Reader<'a> {
    parser: Parser<'a, saphyr_parser::StrInput<'a>>,
    lines: Vec<&'a str>,
    oddities: Vec<Fault>,
    /// The last line known to hold part of a scalar.
    reached: usize,
}

impl<'a> Reader<'a> {
    fn new(text: &'a str) -> Self {
        Self { parser: Parser::new_from_str(text), lines: text.lines().collect(), oddities: Vec::new(), reached: 0 }
    }

    fn document(mut self) -> Result<Document, ScanError> {
        let root = self.node(0)?.map_or(Node { line: 1, kind: Kind::Null }, |(root, _)| root);
        if let Some((second, _)) = self.node(0)?.filter(|(second, _)| !matches!(second.kind, Kind::Null)) {
            self.odd(second.line, "a second document");
        }
        Ok(Document { root, oddities: self.oddities })
    }

    /// The next node and its column, or `None` at the end of a collection or of the text.
    fn node(&mut self, depth: usize) -> Result<Option<(Node, usize)>, ScanError> {
        let (event, span) = loop {
            match self.parser.next_event().transpose()? {
                Some((Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _)) => {}
                Some((event, span)) => break (event, span),
                None => return Ok(None),
            }
        };
        let (start, line) = (span.start, span.start.line());
        match &event {
            Event::Scalar(_, ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted, ..) => {
                self.reached = span.end.line()
            }
            Event::Scalar(text, ScalarStyle::Plain, ..) if !matches!(&**text, "" | "~") => self.reached = line,
            _ => {}
        }
        if depth > DEPTH {
            return Err(ScanError::new_str(start, "it is nested too deeply"));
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

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, ScanError> {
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
            entries.push(Entry { key, line, column, reaches: self.reached.max(line), value });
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
