//! Goose renders a recipe as a template before it reads the YAML, so a tag can hide a key or add one.

use std::ops::Range;

use super::Fault;
use super::lines::line_at;

const BRACE: &str = "{{ '{' }}";
const TAGS: [(&str, &str); 3] = [("{{", "}}"), ("{%", "%}"), ("{#", "#}")];
const BLOCKS: [&str; 9] = ["if", "for", "block", "macro", "call", "filter", "with", "autoescape", "raw"];
const IMPORTS: [&str; 4] = ["extends", "include", "import", "from"];
const KEYS: [&str; 3] = ["extensions", "sub_recipes", "recipe"];

/// Tags that could change the recipe's tools. `extensions` holds the lines of that key.
pub fn faults(text: &str, extensions: &Range<usize>) -> Vec<Fault> {
    let (mut faults, mut open, mut next) = (Vec::new(), Vec::new(), 0);
    let (mut line, mut counted) = (1, 0);
    let mut fault = |line, what: &str| {
        let message = format!("a template tag {what}, so the tools depend on how the recipe is rendered");
        faults.push(Fault::new(line, message, "keep template tags inside the texts of the recipe"));
    };
    let touches = |first: usize, last: usize| first < extensions.end && last >= extensions.start;
    while let Some(start) = text[next..].find('{').map(|at| next + at) {
        next = start + 1;
        let Some((opener, closer)) = TAGS.iter().find(|(opener, _)| text[start..].starts_with(opener)) else {
            continue;
        };
        // Goose cannot render a tag that never closes, and then starts no agent.
        let Some(length) = text[start + 2..].find(closer) else { break };
        let inside = &text[start + 2..start + 2 + length];
        next = start + length + 4;
        line += line_at(&text[counted..], start - counted) - 1;
        counted = start;
        let word = inside.trim_matches(['-', '+']).split_whitespace().next().filter(|_| *opener == "{%");
        let mut first = line;
        match word.unwrap_or_default() {
            word if IMPORTS.contains(&word) => fault(line, "brings in another file"),
            word if BLOCKS.contains(&word) || (word == "set" && !inside.contains('=')) => open.push(line),
            word if word.starts_with("end") => first = open.pop().unwrap_or(line),
            _ => {}
        }
        let before_key =
            |text: &str| KEYS.iter().any(|key| text.strip_prefix(key).is_some_and(|it| it.starts_with(':')));
        if touches(first, line + line_at(inside, length) - 1) && inside.trim() != "recipe_dir" {
            fault(first, "covers `extensions`");
        } else if (inside.ends_with('-') && before_key(text[next..].trim_start()))
            || (*opener != "{#" && KEYS.iter().any(|key| inside.contains(&format!("{key}:"))))
        {
            fault(line, "can add or hide a key");
        }
    }
    faults
}

/// Whether a parameter's value would start a key of its own where the recipe fills it in.
pub fn starts_key(value: &str) -> bool {
    value.lines().skip(1).any(|line| KEYS.iter().any(|key| line.trim_start_matches(['"', '\'']).starts_with(key)))
}

/// Text that Goose renders as itself.
pub fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    let mut rest = text;
    while let Some(at) = rest.find('{') {
        let opens = rest[at + 1..].starts_with(['{', '%', '#']);
        escaped.extend([&rest[..at], if opens { BRACE } else { "{" }]);
        rest = &rest[at + 1..];
    }
    escaped + rest
}

pub fn unescaped(template: &str) -> String {
    template.replace(BRACE, "{")
}
