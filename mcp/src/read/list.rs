//! `list_dir` and `find`.

use policy::{Refusal, refuse};
use rustix::fs::FileType;
use serde::Deserialize;
use serde_json::Value;

use super::bounded;
use super::tree::{Entry, Tree};
use super::walk::{NameGlob, Walk};

const ENTRIES: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListDir {
    path: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Find {
    pattern: String,
    path: Option<String>,
}

pub fn list_dir(tree: Tree, ListDir { path }: ListDir) -> Result<Value, Refusal> {
    let Entry { place, kind } = tree.entry(path.as_deref())?;
    if kind != FileType::Directory {
        refuse!("{place} is not a directory; use read_file or stat");
    }
    let names = tree.entries(&place)?.into_iter().map(|entry| marked(entry.place.name(), entry.kind));
    Ok(bounded("entries", names, ENTRIES, "use find with a pattern"))
}

pub fn find(tree: Tree, Find { pattern, path }: Find) -> Result<Value, Refusal> {
    let start = tree.entry(path.as_deref())?;
    let glob = NameGlob::new(&pattern, &start.place)?;
    let mut walk = Walk::new(tree, start)?;
    let found = walk.by_ref().filter(|entry| glob.admits(&entry.place));
    let paths = found.map(|entry| marked(entry.place.as_str(), entry.kind));
    let reply = bounded("paths", paths, ENTRIES, "narrow the pattern or the path");
    Ok(with_skipped(reply, &walk.unreadable))
}

/// Adds what a search could not read, so that no match is not mistaken for none.
pub fn with_skipped(mut reply: Value, unreadable: &[Refusal]) -> Value {
    if let Some(first) = unreadable.first() {
        reply["skipped"] = format!("{}, such as: {first}", policy::text::count(unreadable.len(), "path")).into();
    }
    reply
}

fn marked(name: &str, kind: FileType) -> String {
    [name, if kind == FileType::Directory { "/" } else { "" }].concat()
}
