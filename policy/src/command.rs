//! Which commands an agent may run.

use std::fmt;

use crate::brief::{Args, Entry, SandboxKind};
use crate::{Policy, Refusal, RelPath, Slug, limits, refuse, text};

const SHELLS: [&str; 8] = ["sh", "bash", "zsh", "dash", "ksh", "fish", "csh", "tcsh"];

/// What a request asks to run, as the sender wrote it.
pub struct Asked<'a> {
    pub argv: &'a [String],
    pub cwd: Option<&'a str>,
    pub expected_writes: Option<&'a [String]>,
    pub has_stdin: bool,
}

/// A command that is on its agent's allowlist.
#[must_use]
#[derive(Debug)]
pub struct Allowed {
    agent: Slug,
    argv: Vec<String>,
    entry: Entry,
    cwd: Option<RelPath>,
    expected_writes: Option<Vec<RelPath>>,
}

impl Allowed {
    pub fn agent(&self) -> &Slug {
        &self.agent
    }

    pub fn argv(&self) -> &[String] {
        &self.argv
    }

    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// `None` is the project's root.
    pub fn cwd(&self) -> Option<&RelPath> {
        self.cwd.as_ref()
    }

    /// `None` if the request had no such key.
    pub fn expected_writes(&self) -> Option<&[RelPath]> {
        self.expected_writes.as_deref()
    }
}

/// Finds the first entry that allows all of what is asked.
pub fn allow(policy: &Policy, agent: &Slug, asked: &Asked<'_>) -> Result<Allowed, Refusal> {
    let entries = policy.brief().commands(agent.as_str());
    let confined = policy.brief().confined_programs.get(agent).and_then(|confinement| confinement.sandbox);
    if entries.iter().map(|entry| entry.sandbox).chain([confined]).any(|kind| kind == Some(SandboxKind::Wasm)) {
        refuse!(
            "{agent} has an entry with \"sandbox\": \"wasm\", which this runner cannot give; remove it from the brief"
        );
    }
    if asked.argv.iter().map(|argument| argument.len() + 1).sum::<usize>() > limits::ARGV_BYTES {
        refuse!("argv is longer than {} KiB; pass fewer arguments", limits::ARGV_BYTES >> 10);
    }
    check_program(asked.argv)?;
    let mut first_fault = None;
    for entry in entries.iter().filter(|entry| entry.takes(asked.argv)) {
        match under_entry(policy, agent, entry, asked) {
            Ok(allowed) => return Ok(allowed),
            Err(fault) => first_fault = first_fault.or(Some(fault)),
        }
    }
    if let Some(fault) = first_fault {
        return Err(fault);
    }
    refuse!(
        "`{}` is not on {agent}'s command allowlist ({}); use one of those, or ask the operator to add it to the brief",
        text::shorten(&words(asked.argv), 300),
        text::list(entries.iter().map(|entry| format!("`{entry}`")))
    )
}

fn under_entry(policy: &Policy, agent: &Slug, entry: &Entry, asked: &Asked<'_>) -> Result<Allowed, Refusal> {
    let root = &policy.site().root;
    let climbs = |argument: &&String| argument.split(['/', '=']).any(|segment| segment == "..");
    if let Some(argument) = asked.argv[entry.prefix.len()..].iter().find(climbs) {
        refuse!("the argument {argument:?} has a `..` segment; spell paths from the working directory down");
    }
    let cwd = asked.cwd.map_or_else(|| entry.directory(), |cwd| RelPath::or_root(cwd, root))?;
    if !matches!(entry.args, Args::Any) && cwd != entry.directory()? {
        refuse!("`{entry}` may run only with cwd {:?}; pass that, or leave cwd out", entry.cwd);
    }
    if asked.has_stdin && entry.stdin_gates.is_empty() {
        refuse!("`{entry}` has no stdin_gates, so it takes no standard input; leave it out");
    }
    let expected = |path: &String| {
        let path = RelPath::in_project(path, root)?;
        policy.check_unguarded(&path)?;
        if !entry.writes.iter().any(|glob| glob.matches(&path)) && !policy.in_scope(agent, &path) {
            refuse!("the expected write {path} is outside the entry's writes and {agent}'s write_scopes; leave it out");
        }
        Ok(path)
    };
    let expected_writes = asked.expected_writes.map(|paths| paths.iter().map(expected).collect()).transpose()?;
    Ok(Allowed { agent: agent.clone(), argv: asked.argv.to_vec(), entry: entry.clone(), cwd, expected_writes })
}

/// What holds for every command and gate.
pub(crate) fn check_program(argv: &[String]) -> Result<(), Refusal> {
    let Some(program) = argv.first().filter(|program| !program.is_empty()) else {
        refuse!("there is no program; give the command as a list, such as [\"cargo\", \"test\"]");
    };
    if argv.iter().any(|argument| argument.contains('\0')) {
        refuse!("an argument has a NUL character; remove it");
    }
    if program.rsplit('/').next().is_some_and(|name| SHELLS.contains(&name)) {
        refuse!("{program} is a shell, which could run anything; name the program itself");
    }
    if !program.contains('/') && program.contains(' ') {
        refuse!("{program:?} is not one program; give each word as its own item, such as [\"cargo\", \"test\"]");
    }
    Ok(())
}

/// An argument list on one line, quoted where a word is not plain.
pub fn words(argv: &[String]) -> String {
    let plain = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,@+%".contains(c));
    let shown: Vec<_> = argv.iter().map(|word| if plain(word) { word.clone() } else { format!("{word:?}") }).collect();
    shown.join(" ")
}

impl Entry {
    /// The working directory. `None` is the project's root.
    pub fn directory(&self) -> Result<Option<RelPath>, Refusal> {
        RelPath::or_root(&self.cwd, "\0".as_ref())
    }

    fn takes(&self, argv: &[String]) -> bool {
        let Some(rest) = argv.strip_prefix(self.prefix.as_slice()) else { return false };
        let Args::Patterns(patterns) = &self.args else { return true };
        let count_fits = rest.len() == patterns.len() || (self.variadic && rest.len() > patterns.len());
        let each = patterns.iter().chain(patterns.last().into_iter().cycle());
        count_fits && rest.iter().zip(each).all(|(argument, pattern)| pattern.matches(argument))
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&words(&self.prefix))?;
        match &self.args {
            Args::Any => f.write_str(" [any arguments]"),
            Args::Patterns(patterns) => {
                patterns.iter().try_for_each(|pattern| write!(f, " <{}>", pattern.as_str()))?;
                f.write_str(if self.variadic { "…" } else { "" })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_command_needs_an_entry_that_fits_all_of_it() {
        let policy = Policy::for_test(json!({"agent_policies": {"a": {"write_scopes": ["src/"], "commands": [
            {"prefix": ["make"]},
            {"prefix": ["make"], "cwd": "docs"},
            {"prefix": ["lint"], "args": ["--fix", "[a-z][a-z./]*"], "variadic": true},
            {"prefix": ["cargo", "test"], "args": "any"},
        ]}}}));
        let allowed = |line: &str, cwd, writes: &[&str]| {
            let argv: Vec<_> = line.split(' ').map(String::from).collect();
            let writes: Vec<_> = writes.iter().map(|path| path.to_string()).collect();
            let asked = Asked { argv: &argv, cwd, expected_writes: Some(&writes), has_stdin: false };
            allow(&policy, &"a".parse().unwrap(), &asked).is_ok()
        };
        assert!(allowed("make", None, &["./src/a"]) && allowed("make", Some("./docs/"), &[]));
        assert!(allowed("lint --fix a b/c", None, &[]) && allowed("cargo test -q x", Some("any/where"), &[]));
        assert!(
            !allowed("make all", None, &[]) && !allowed("make", Some("src"), &[]) && !allowed("make", None, &["b"])
        );
        assert!(!allowed("lint --fix", None, &[]) && !allowed("lint --fix a -x", None, &[]));
        assert!(!allowed("lint --fix a/../b", None, &[]) && !allowed("cargo test --dir=../x", None, &[]));
        assert!(!allowed("cargo test", Some(".."), &[]) && !allowed("cargo", None, &[]));
    }
}
