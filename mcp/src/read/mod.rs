//! The read tools. They see the project, with a dispatch's staged changes laid over it, through the deny list.

mod file;
mod grep;
mod list;
mod tree;
mod walk;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use policy::json::shape;
use policy::{Refusal, RelPath, Tool, refusal, refuse};
use rustix::fs::{Mode, OFlags};
use serde_json::{Value, json};

use self::tree::Tree;

/// The most text in a reply. Harnesses drop or file away a tool result that is much longer.
pub const REPLY_BYTES: usize = 64 << 10;

/// The directory beneath which every read is opened.
pub struct Project {
    directory: OwnedFd,
    root: PathBuf,
    brief: Option<RelPath>,
}

impl Project {
    /// `root` is a real path. `brief` is the brief's path if it lies in the project.
    pub fn open(root: &Path, brief: Option<RelPath>) -> Result<Self, Refusal> {
        let directory = rustix::fs::open(root, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
            .map_err(|error| refusal!("cannot open the project {}: {error}", root.display()))?;
        Ok(Self { directory, root: root.to_owned(), brief })
    }
}

/// A dispatch's staged changes, laid over the project. `None` is a deleted file. Empty without a dispatch.
#[derive(Default)]
pub struct View(pub BTreeMap<RelPath, Option<Staged>>);

pub struct Staged {
    pub content: Arc<[u8]>,
    /// `None` keeps the mode of the file on disk.
    pub executable: Option<bool>,
}

/// Runs a read tool and gives its reply, as JSON. `arguments` has no `dispatch` or `agent`. Blocks.
pub fn call(project: &Project, view: &View, tool: Tool, arguments: Value) -> Result<String, Refusal> {
    let tree = Tree { project, view };
    let reply = match tool {
        Tool::ReadFileHashed => file::whole(tree, shape(arguments)?),
        Tool::ReadFile => file::lines(tree, shape(arguments)?),
        Tool::Stat => file::stat(tree, shape(arguments)?),
        Tool::ListDir => list::list_dir(tree, shape(arguments)?),
        Tool::Find => list::find(tree, shape(arguments)?),
        Tool::Grep => grep::grep(tree, shape(arguments)?),
        _ => refuse!("{tool} is not a read tool"),
    };
    Ok(reply?.to_string())
}

/// A read tool's description for a model, and the `properties` and `required` of its JSON Schema.
pub fn describe(tool: Tool) -> (&'static str, Value, &'static [&'static str]) {
    let text = |description| json!({"type": "string", "description": description});
    let number = |description| json!({"type": "integer", "description": description});
    let (path, below) = (text("Relative to the project's root"), text("Where to look; default: the project's root"));
    match tool {
        Tool::ReadFileHashed => (
            "Read a whole file with its base_sha256, which a change must name. A missing file gives \"absent\".",
            json!({"path": path}),
            &["path"],
        ),
        Tool::ReadFile => (
            "Read some lines of a file, with the whole file's base_sha256.",
            json!({"path": path, "offset": number("First line, from 1"), "limit": number("Most lines; default 2000")}),
            &["path"],
        ),
        Tool::Stat => ("A path's type, and a file's size and base_sha256.", json!({"path": path}), &["path"]),
        Tool::ListDir => ("List one directory. Directories end in /.", json!({"path": below}), &[]),
        Tool::Find => (
            "Find files and directories by name. Skips what .gitignore lists.",
            json!({"pattern": text("A glob, such as *.rs or src/**/test_*.py"), "path": below}),
            &["pattern"],
        ),
        Tool::Grep => (
            "Search file contents; gives path:line:text. Skips binary files and what .gitignore lists.",
            json!({
                "pattern": text("A regex, as for ripgrep"),
                "path": below,
                "glob": text("Only these files, such as *.{js,ts}; a leading ! excludes"),
                "ignore_case": {"type": "boolean"},
            }),
            &["pattern"],
        ),
        _ => ("", json!({}), &[]),
    }
}

/// `{key: [items]}`, up to `most` items and [`REPLY_BYTES`]. If more follow, the reply says so and gives `remedy`.
fn bounded(key: &str, items: impl Iterator<Item = String>, most: usize, remedy: &str) -> Value {
    let (mut kept, mut bytes) = (Vec::new(), 0);
    for item in items {
        bytes += item.len();
        if kept.len() == most || bytes > REPLY_BYTES {
            let note = format!("only the first {} are shown; {remedy}", kept.len());
            return json!({key: kept, "truncated": true, "note": note});
        }
        kept.push(item);
    }
    json!({key: kept})
}
