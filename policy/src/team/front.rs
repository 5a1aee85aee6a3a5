//! The front matter of a Markdown agent, read as Claude Code reads it.

use std::borrow::Cow;

use super::yaml::{self, Document, Kind, Node};
use super::{Fault, lines};

/// Keys that end a description which spills over several lines.
const AGENT_KEYS: &str = "name tools disallowedTools allowed-tools capabilities model color permissionMode mcpServers \
                          hooks skills memory maxTurns effort background isolation initialPrompt";

pub struct Front {
    pub keys: Node,
    pub oddities: Vec<Fault>,
    /// The line of the closing `---`.
    pub end: usize,
    /// The line where Claude Code stops reading. It takes the first `---`, even in the middle of a value.
    pub seen_end: usize,
    /// The offset of the body.
    pub body: usize,
    /// A description that is not YAML in any reading.
    pub spilled: Option<String>,
}

/// `None` if the text, which is [`lines::plain`], has no front matter.
pub fn read(text: &str) -> Result<Option<Front>, Fault> {
    if text.starts_with("---\r") {
        return Err(Fault::new(1, "its lines end in carriage returns", "save it with LF or CRLF line endings"));
    }
    let Some((_, rest)) = text.split_once('\n').filter(|(first, _)| first.trim_matches(is_space) == "---") else {
        return Ok(None);
    };
    let start = text.len() - rest.len();
    let Some(cut) = rest.find("---").map(|at| start + at) else { return Ok(None) };
    let up_to = |end: usize| {
        // The line feed keeps the numbers of the lines.
        let (document, spilled) = parse(&text[start - 1..end], end != cut)?;
        let body = text[end..].find('\n').map_or(text.len(), |at| end + at + 1);
        let (end, seen_end) = (lines::line_at(text, end), lines::line_at(text, cut));
        Ok(Some(Front { keys: document.root, oddities: document.oddities, end, seen_end, body, spilled }))
    };
    match memchr::memmem::find(&text.as_bytes()[cut - 1..], b"\n---").map(|at| cut + at) {
        Some(fence) if fence != cut => up_to(fence).or_else(|_: Fault| up_to(cut)),
        _ => up_to(cut),
    }
}

/// As JavaScript has it.
fn is_space(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}

/// Claude Code tries the text as YAML, and then again with values quoted. A text that it cuts short may need the
/// second try although the whole does not, and there `tools: Read # Bash` gives Bash.
fn parse(text: &str, is_cut: bool) -> Result<(Document, Option<String>), Fault> {
    let repaired = |text: &str| yaml::parse(&text.lines().map(|line| repair(line) + "\n").collect::<String>());
    let whole = if is_cut { repaired(text) } else { yaml::parse(text).or_else(|_| repaired(text)) };
    whole.map(|document| (document, None)).or_else(|fault| {
        let (rest, description) = without_description(text).ok_or_else(|| fault.clone())?;
        Ok((repaired(&rest).map_err(|_| fault)?, Some(description)))
    })
}

fn repair(line: &str) -> String {
    let Some((key, value)) = key_and_value(line) else {
        let rest = line.trim_start_matches('\t');
        return "  ".repeat(line.len() - rest.len()) + rest;
    };
    let enclosed = |open, close| value.starts_with(open) && value.ends_with(close);
    let is_list = || enclosed('[', ']') && yaml::parse(value).is_ok_and(|it| matches!(it.root.kind, Kind::List(_)));
    let opens_block = matches!(value, "|" | "|-" | "|+" | ">" | ">-" | ">+" | "[")
        || (key == "tools" && value.starts_with('[') && !value.contains(']'));
    let special =
        value.contains(['{', '}', '[', ']', '*', '&', '#', '!', '|', '>', '%', '@', '`']) || value.contains(": ");
    if special && !opens_block && !enclosed('"', '"') && !enclosed('\'', '\'') && !is_list() {
        format!("{key}: {}", yaml::quoted(value))
    } else {
        line.into()
    }
}

fn key_and_value(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once(':')?;
    let is_key = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-".contains(&byte));
    (is_key && (value.is_empty() || value.starts_with([' ', '\t']))).then(|| (key, value.trim()))
}

/// Takes out a description of free text, such as one with `<example>` blocks, keeping the numbers of the other lines.
fn without_description(text: &str) -> Option<(String, String)> {
    let mut lines: Vec<Cow<'_, str>> = text.lines().map(Cow::from).collect();
    let first = lines.iter().position(|line| line.starts_with("description:"))?;
    let is_agent_key = |line: &Cow<'_, str>| {
        let key = line.split(':').next().unwrap_or_default().trim_end().trim_matches(['"', '\'']);
        AGENT_KEYS.split(' ').any(|known| known == key)
    };
    let end = lines[first..].iter().position(is_agent_key).map_or(lines.len(), |count| first + count);
    // A quote or bracket that closes further down would make the keys in between part of the description.
    let balanced = |line: &Cow<'_, str>| {
        let count = |c| line.matches(c).count();
        count('[') == count(']') && count('{') == count('}') && count('"') % 2 == 0 && count('\'') % 2 == 0
    };
    if !lines[end..].iter().all(balanced) {
        return None;
    }
    let description = lines[first..end].join("\n")["description:".len()..].trim().to_owned();
    lines[first..end].fill("".into());
    lines[first] = "description: text".into();
    Some((lines.join("\n"), description))
}
