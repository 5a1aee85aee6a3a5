//! The patterns that a command's arguments must match.

use std::borrow::Cow;
use std::sync::OnceLock;

use regex::Regex;
use regex_syntax::hir::{Class, Hir, HirKind};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use crate::{Refusal, refusal, refuse};

#[derive(Clone, Debug)]
pub enum Args {
    /// Any arguments, and any working directory in the project.
    Any,
    Patterns(Vec<ArgPattern>),
}

impl Default for Args {
    fn default() -> Self {
        Self::Patterns(Vec::new())
    }
}

impl<'de> Deserialize<'de> for Args {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from)? {
            any if any == "any" => Ok(Self::Any),
            list @ Value::Array(_) => serde_json::from_value(list).map(Self::Patterns).map_err(de::Error::custom),
            _ => Err(de::Error::custom("expected \"any\", or a list with one regular expression for each argument")),
        }
    }
}

impl JsonSchema for Args {
    fn schema_name() -> Cow<'static, str> {
        "Args".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "One regular expression for each argument after the prefix, or \"any\".",
            "oneOf": [{"const": "any"}, {"type": "array", "items": {"type": "string"}}]
        })
    }
}

/// A regular expression for one whole argument. It is compiled on first use, because the hook reads the brief too.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct ArgPattern {
    source: String,
    compiled: OnceLock<Result<Regex, regex::Error>>,
}

impl ArgPattern {
    pub fn as_str(&self) -> &str {
        &self.source
    }

    pub fn matches(&self, argument: &str) -> bool {
        self.regex().is_ok_and(|regex| regex.is_match(argument))
    }

    pub(crate) fn regex(&self) -> Result<&Regex, &regex::Error> {
        self.compiled.get_or_init(|| Regex::new(&format!(r"\A(?:{})\z", self.source))).as_ref()
    }
}

impl TryFrom<String> for ArgPattern {
    type Error = Refusal;

    fn try_from(source: String) -> Result<Self, Refusal> {
        let syntax = regex_syntax::parse(&source).map_err(|error| {
            let cause = error.to_string().rsplit("error: ").next().unwrap_or_default().to_owned();
            refusal!("{source:?} is not a usable regular expression ({cause}); rewrite it, or use \"args\": \"any\"")
        })?;
        if let Some(leader) = ['-', '/', '~'].into_iter().find(|&c| class_can_lead_with(&syntax, c)) {
            refuse!(
                "{source:?} lets an argument start with `{leader}`, which could pass an option or a path outside the \
                 project; start it with a letter class, as in \"[A-Za-z0-9_][A-Za-z0-9_./-]*\", or spell the option out"
            );
        }
        Ok(Self { source, compiled: OnceLock::new() })
    }
}

fn class_can_lead_with(syntax: &Hir, c: char) -> bool {
    match syntax.kind() {
        HirKind::Empty | HirKind::Look(_) | HirKind::Literal(_) => false,
        HirKind::Class(Class::Unicode(class)) => class.iter().any(|range| (range.start()..=range.end()).contains(&c)),
        HirKind::Class(Class::Bytes(class)) => class.iter().any(|it| (it.start()..=it.end()).contains(&(c as u8))),
        HirKind::Repetition(repeated) => class_can_lead_with(&repeated.sub, c),
        HirKind::Capture(group) => class_can_lead_with(&group.sub, c),
        HirKind::Alternation(choices) => choices.iter().any(|choice| class_can_lead_with(choice, c)),
        HirKind::Concat(parts) => {
            let first_solid = parts.iter().position(|part| part.properties().minimum_len().is_some_and(|len| len > 0));
            parts.iter().take(first_solid.map_or(parts.len(), |at| at + 1)).any(|part| class_can_lead_with(part, c))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_spelt_out_option_may_lead_with_a_dash() {
        let loads = |source: &str| ArgPattern::try_from(source.to_owned()).is_ok();
        for fine in ["--verbose", "-[qv]", r"\w+", r"src/[a-z_/-]+\.py", "(--all|[a-z]+)", "[a-z].*"] {
            assert!(loads(fine), "{fine}");
        }
        for open in [".*", r"\S+", "[a-z-]+", "[^a]", "a?[/b]", "(x|[ -~])y", r"^\b(a*)[~x]", "a)|(b", "(?!-).+"] {
            assert!(!loads(open), "{open}");
        }
    }

    #[test]
    fn a_pattern_matches_the_whole_argument() {
        let pattern = ArgPattern::try_from("a|[0-9]+".to_owned()).unwrap();
        assert_eq!(["a", "12", "ab", "x1", "1\n"].map(|it| pattern.matches(it)), [true, true, false, false, false]);
    }
}
