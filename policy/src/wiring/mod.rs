//! How a harness is wired to the runner.
//!
//! A [`Boundary`] says what the orchestrator may not read or change. Each harness's module spells it as settings, and
//! checks live settings against it.

mod arguments;
mod boundary;
pub mod claude;
pub mod codex;
pub mod goose;
pub mod leftovers;

use std::io;
use std::path::{Path, PathBuf};

pub use arguments::check_arguments;
pub use boundary::{Access, Boundary, Rule};
use serde::Serialize;
use serde_json::Value;

use crate::brief::Framework;
use crate::team::{Member, Narrowed};

/// What the caller can see of the machine.
pub trait Host {
    fn read(&self, file: &Path) -> io::Result<Vec<u8>>;
    /// The entries of a directory, sorted. None if it cannot be read.
    fn list(&self, directory: &Path) -> Vec<PathBuf>;
    fn kind(&self, path: &Path) -> Option<Kind>;
    /// An environment variable that is set and not empty.
    fn variable(&self, name: &str) -> Option<String>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    Link,
}

/// How the harness is started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// By its own command, so that only its live settings count.
    Plain,
    /// By `launch`, whose settings lie over the live ones.
    Launch,
}

/// An agent's file, and what it is under the policy.
pub type Seated<'a> = (&'a Member, Narrowed);

/// One way in which a harness is less confined than it looks. It holds no value from a live file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub file: String,
    pub key: String,
    pub message: String,
    pub fix: String,
}

/// Example settings.
#[derive(Serialize)]
pub struct Example {
    /// Relative to the project, like `merge_into`.
    pub path: &'static str,
    pub merge_into: &'static str,
    #[serde(skip)]
    pub text: String,
}

pub fn example(harness: Framework, boundary: &Boundary, brief: &crate::Brief, host: &dyn Host) -> Example {
    match harness {
        Framework::Claude => claude::example(boundary, brief),
        Framework::Codex => codex::example(boundary, brief, host),
        Framework::Goose => goose::example(boundary),
    }
}

pub fn check(harness: Framework, boundary: &Boundary, start: Start, host: &dyn Host) -> Vec<Finding> {
    let mut review = Review { boundary, start, host, findings: Vec::new() };
    review.links();
    match harness {
        Framework::Claude => claude::check(&mut review),
        Framework::Codex => codex::check(&mut review),
        Framework::Goose => goose::check(&mut review),
    }
    review.findings
}

/// The part of [`check`] that concerns any program.
pub fn check_links(boundary: &Boundary, host: &dyn Host) -> Vec<Finding> {
    let mut review = Review { boundary, start: Start::Launch, host, findings: Vec::new() };
    review.links();
    review.findings
}

/// Where a finding about a variable is.
const ENVIRONMENT: &str = "the environment";
const MERGE: &str = "start the harness with `agentteams-ctl launch`, or merge what `agentteams-ctl wiring emit` writes";

/// A check in progress.
struct Review<'a> {
    boundary: &'a Boundary,
    start: Start,
    host: &'a dyn Host,
    findings: Vec<Finding>,
}

/// One file of settings.
struct Layer {
    file: PathBuf,
    keys: Value,
}

impl Review<'_> {
    fn report(&mut self, file: impl AsRef<Path>, key: &str, message: &str, fix: &str) {
        let file = self.boundary.shown(file.as_ref());
        self.findings.push(Finding { file, key: key.into(), message: message.into(), fix: fix.into() });
    }

    /// The keys of `file`, if it has any. `parse` gives the line of a fault, because a parser's words can quote a value.
    fn layer(&mut self, file: PathBuf, parse: fn(&str) -> Result<Value, usize>) -> Option<Layer> {
        use io::ErrorKind::{IsADirectory, NotADirectory, NotFound};
        let cause = match self.host.read(&file).map(String::from_utf8) {
            // Sandboxes leave empty files and folders in the place of settings that do not exist.
            Err(error) if matches!(error.kind(), NotFound | NotADirectory | IsADirectory) => return None,
            Ok(Ok(text)) if text.trim().is_empty() => return None,
            Err(error) => format!("it cannot be read ({error})"),
            Ok(Err(_)) => "it is not UTF-8 text".into(),
            Ok(Ok(text)) => match parse(&crate::team::lines::plain(&text)) {
                Ok(keys) if keys.is_object() || keys.is_null() => return Some(Layer { file, keys }),
                Ok(_) => "it is not a set of keys".into(),
                Err(line) => format!("line {line} does not parse"),
            },
        };
        self.report(file, "", &format!("{cause}, so none of its settings can be relied on"), "correct the file");
        None
    }

    /// A mount protects a link's target, and leaves the link free to be replaced.
    fn links(&mut self) {
        let in_project = self.boundary.rules.iter().flat_map(|rule| self.boundary.steps_to(&rule.path));
        let mut links: Vec<_> = in_project.filter(|path| self.host.kind(path) == Some(Kind::Link)).collect();
        links.dedup();
        for link in links {
            self.report(link, "", "it is a link, which the orchestrator can replace", "put its target in its place");
        }
    }

    /// Claude Code and Codex take these characters in a path for a pattern, which then matches nothing.
    fn patterns(&mut self) {
        let is_pattern = |path: &&Path| path.to_string_lossy().contains(['*', '?', '[', ']', '\\']);
        let folders = self.boundary.rules.iter().filter_map(|rule| rule.path.ancestors().filter(is_pattern).last());
        if let Some(path) = folders.min() {
            let message = "its name has one of `* ? [ ] \\`, so the harness's rules about it have no effect";
            self.report(path, "", message, "rename it");
        }
    }

    /// Reports each server in the table at `key` that a harness would take for ours.
    fn shadows(&mut self, file: &Path, key: &str, servers: &Value) {
        let letters = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let is_ours = |name: &str| ["agentteamsrunner", "agentteamsreadfs"].contains(&&*letters(name));
        for (name, server) in servers.as_object().into_iter().flatten() {
            if is_ours(name) || server["name"].as_str().is_some_and(is_ours) {
                let message = "this server shadows the runner's, and would get the agents' nonces";
                self.report(file, &format!("{key}.{name}"), message, "remove or rename it");
            }
        }
    }
}

fn parse_json(text: &str) -> Result<Value, usize> {
    serde_json::from_str(text).map_err(|error| error.line())
}

/// The value at a dotted key.
fn at<'a>(keys: &'a Value, key: &str) -> Option<&'a Value> {
    key.split('.').try_fold(keys, |table, name| table.get(name))
}

/// The value that counts, and the file that has it. Later layers win.
fn last<'a>(layers: &'a [Layer], key: &str) -> Option<(&'a Path, &'a Value)> {
    layers.iter().rev().find_map(|layer| Some((&*layer.file, at(&layer.keys, key)?)))
}

fn items(list: Option<&Value>) -> &[Value] {
    list.and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn text_of(path: &Path) -> String {
    path.to_string_lossy().into()
}
