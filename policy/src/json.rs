//! Strict JSON reading, and the two canonical forms that are signed.

use std::cell::Cell;
use std::{fmt, io};

use serde::de::{self, DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::ser::Formatter;
use serde_json::{Map, Value};

use crate::{Refusal, limits, refusal, refuse, text};

/// About what an entry of a list or object takes in memory, and what an object takes on top of its entries.
const ENTRY_BYTES: usize = 96;
const OBJECT_BYTES: usize = 640;

/// Parses JSON, refusing duplicate keys, deep nesting and too many values. A leading UTF-8 byte order mark is skipped.
pub fn parse(bytes: &[u8]) -> Result<Value, Refusal> {
    parse_weighed(bytes).map(|(value, _)| value)
}

/// Like [`parse`], with about how many bytes of memory the value takes.
pub fn parse_weighed(bytes: &[u8]) -> Result<(Value, usize), Refusal> {
    let text = str::from_utf8(bytes).map_err(|error| refusal!("it is not UTF-8 text ({error}); save it as UTF-8"))?;
    let text = text.trim_start_matches('\u{feff}');
    let mut reader = serde_json::Deserializer::from_str(text);
    let structure = Cell::new(0);
    let value = Strict { depth: 0, structure: &structure }.deserialize(&mut reader);
    match value.and_then(|value| reader.end().map(|()| value)) {
        Ok(value) => Ok((value, bytes.len() + structure.get())),
        // Only `Strict` gives these, and it names the remedy.
        Err(error) if error.is_data() => refuse!("{error}"),
        Err(_) if text.trim().is_empty() => refuse!("it is not valid JSON: it is empty; write a JSON object into it"),
        Err(_) if text.trim_start().starts_with("```") => {
            refuse!("it is not valid JSON: it is wrapped in a Markdown fence; remove the ``` lines")
        }
        Err(error) => refuse!("it is not valid JSON: {error}; correct it there (JSON is UTF-8 and has no comments)"),
    }
}

/// Turns a parsed value into `T`. The error names the key.
pub fn shape<'de, T: serde::Deserialize<'de>>(
    value: impl Deserializer<'de, Error = serde_json::Error>,
) -> Result<T, Refusal> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let mut words = error.to_string();
        // serde quotes a misplaced string, which may be a file's content, and refusals go into the journal.
        if let (Some(start), Some(end)) = (words.find("invalid type: string \""), words.rfind("\", expected ")) {
            words.replace_range(start..=end.max(start), "invalid type: a string");
        }
        Refusal(text::shorten(&words, 1000).into_owned())
    })
}

/// [`parse`], then [`shape`].
pub fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Refusal> {
    shape(parse(bytes)?)
}

/// A value of our own making as JSON.
pub fn value(of: impl Serialize) -> Value {
    serde_json::to_value(of).expect("our types have string keys and UTF-8 paths")
}

/// Sorted keys, ASCII only, with a space after `,` and `:`.
pub fn spaced(value: &Value) -> Vec<u8> {
    canonical(value, Canonical { comma: b", ", colon: b": " })
}

/// Sorted keys, ASCII only, no spaces.
pub fn compact(value: &Value) -> Vec<u8> {
    canonical(value, Canonical { comma: b",", colon: b":" })
}

fn canonical(value: &Value, form: Canonical) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(512);
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut bytes, form)).expect("a Vec takes every write");
    bytes
}

struct Canonical {
    comma: &'static [u8],
    colon: &'static [u8],
}

impl Formatter for Canonical {
    fn begin_array_value<W: ?Sized + io::Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        if first { Ok(()) } else { out.write_all(self.comma) }
    }

    fn begin_object_key<W: ?Sized + io::Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.begin_array_value(out, first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(self.colon)
    }

    fn write_string_fragment<W: ?Sized + io::Write>(&mut self, out: &mut W, mut rest: &str) -> io::Result<()> {
        while let Some((at, c)) = rest.char_indices().find(|&(_, c)| c > '~') {
            out.write_all(&rest.as_bytes()[..at])?;
            for unit in c.encode_utf16(&mut [0; 2]) {
                write!(out, "\\u{unit:04x}")?;
            }
            rest = &rest[at + c.len_utf8()..];
        }
        out.write_all(rest.as_bytes())
    }
}

#[derive(Clone, Copy)]
struct Strict<'a> {
    depth: usize,
    /// The memory taken so far by lists and objects, without the text in them.
    structure: &'a Cell<usize>,
}

impl Strict<'_> {
    fn deeper<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == limits::JSON_DEPTH {
            let limit = limits::JSON_DEPTH;
            return Err(E::custom(format_args!("the JSON is nested more than {limit} levels deep; flatten it")));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }

    /// `{"":{"":…` takes over a hundred times its length in memory, so a limit on the length is not enough.
    fn charge<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        self.structure.update(|taken| taken + bytes);
        if self.structure.get() > limits::JSON_STRUCTURE_BYTES {
            return Err(E::custom("the JSON has too many values; leave out those from the one"));
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        from.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident: $kind:ty),*) => {
        $(fn $visit<E>(self, scalar: $kind) -> Result<Value, E> { Ok(scalar.into()) })*
    };
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let (inner, mut list) = (self.deeper()?, Vec::new());
        while let Some(item) = items.next_element_seed(inner)? {
            self.charge(ENTRY_BYTES)?;
            list.push(item);
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let (inner, mut object) = (self.deeper()?, Map::new());
        while let Some(key) = entries.next_key::<String>()? {
            self.charge(ENTRY_BYTES + if object.is_empty() { OBJECT_BYTES } else { 0 })?;
            if object.contains_key(&key) {
                let key = text::shorten(&key, 80);
                return Err(de::Error::custom(format_args!("the JSON has a duplicate key {key:?}; remove the one")));
            }
            object.insert(key, entries.next_value_seed(inner)?);
        }
        Ok(object.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// This also fails if a dependency turns on serde_json's `preserve_order`, which would break every signature.
    #[test]
    fn canonical_forms_sort_keys_and_escape() {
        let value = json!({"b": [1, "é\u{7f}😀\n\u{1}/"], "a": {"z": null, "y": true}});
        assert_eq!(spaced(&value), br#"{"a": {"y": true, "z": null}, "b": [1, "\u00e9\u007f\ud83d\ude00\n\u0001/"]}"#);
        assert_eq!(compact(&value["a"]), br#"{"y":true,"z":null}"#);
    }

    #[test]
    fn ambiguous_and_oversized_json_is_refused() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(parse(nested(64).as_bytes()).is_ok());
        for (text, cause) in [
            (nested(65).as_str(), "levels deep"),
            (r#"{"a": {"b": 1, "b": 2}}"#, "duplicate key \"b\""),
            (r#""\ud800""#, "escape"),
            ("{} x", "trailing"),
            ("\n", "it is empty"),
            ("```json\n{}\n```\n", "Markdown fence"),
            (&format!("[{}0]", r#"{"":{"":0}},"#.repeat(30_000)), "too many values"),
        ] {
            assert!(parse(text.as_bytes()).unwrap_err().0.contains(cause), "{cause}");
        }
    }
}
