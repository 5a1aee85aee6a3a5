//! The brief's two pattern languages: scopes, which allow, and globs, whose `*` crosses `/`.

use std::fmt;

use glob::{MatchOptions, Pattern};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::path::{fold, is_within};
use crate::{Refusal, RelPath, refusal, refuse};

const WILDCARDS: [char; 3] = ['*', '?', '['];

/// A file, a directory ending in `/`, or a pattern whose wildcards stay within one segment.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Scope {
    written: String,
    path: RelPath,
    pattern: Option<Pattern>,
}

impl Scope {
    pub fn covers(&self, path: &RelPath) -> bool {
        const OPTIONS: MatchOptions =
            MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };
        // The literal comparison also serves names such as `app/[id]/`.
        let matches = |part: &str| {
            part == self.path.as_str() || self.pattern.as_ref().is_some_and(|it| it.matches_with(part, OPTIONS))
        };
        if self.is_directory() { path.parents().any(matches) } else { matches(path.as_str()) }
    }

    /// The scope as the brief spells it.
    pub fn as_str(&self) -> &str {
        &self.written
    }

    pub fn is_single_file(&self) -> bool {
        !self.is_directory() && self.pattern.is_none()
    }

    /// Whether the scope could cover some file below `directory`.
    pub(crate) fn reaches_below(&self, directory: &RelPath) -> bool {
        let (ours, theirs) = (self.path.as_str().split('/'), directory.as_str().split('/'));
        let deep_enough = self.is_directory() || ours.clone().count() > theirs.clone().count();
        deep_enough && ours.zip(theirs).all(|(a, b)| a == b || Pattern::new(a).is_ok_and(|it| it.matches(b)))
    }

    pub(crate) fn path(&self) -> &RelPath {
        &self.path
    }

    fn is_directory(&self) -> bool {
        self.written.ends_with('/')
    }
}

impl TryFrom<String> for Scope {
    type Error = Refusal;

    fn try_from(written: String) -> Result<Self, Refusal> {
        let path = relative(&written)?;
        if written.contains("**") {
            refuse!("{written:?} has `**`; a directory such as \"src/\" already covers everything below it");
        }
        if first_segment(&path).contains(WILDCARDS) {
            refuse!("{written:?} has a wildcard in its first segment; list the files, or start with a directory");
        }
        if path.is_control_plane(None) {
            refuse!("{written:?} is in the control plane, which no agent may write; remove it");
        }
        let pattern = written.contains(WILDCARDS).then(|| compile(path.as_str())).transpose()?;
        Ok(Self { written, path, pattern })
    }
}

/// A pattern whose `*` also matches `/`. Without wildcards it covers that path and everything below it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Glob {
    written: String,
    exact: Matcher,
    folded: Matcher,
}

#[derive(Clone, Debug)]
struct Matcher {
    literal: String,
    pattern: Pattern,
}

impl Matcher {
    fn new(literal: &str, directory: bool) -> Result<Self, Refusal> {
        let text = if directory { format!("{literal}/*") } else { literal.to_owned() };
        // Here `**` means no more than `*`, but the library takes it only as a whole segment.
        let pattern = compile(&text).or_else(|_| compile(&text.replace("**", "*")))?;
        Ok(Self { literal: literal.to_owned(), pattern })
    }

    fn matches(&self, path: &str) -> bool {
        is_within(path, &self.literal) || self.pattern.matches(path)
    }
}

impl Glob {
    /// For rules that allow.
    pub fn matches(&self, path: &RelPath) -> bool {
        self.exact.matches(path.as_str())
    }

    /// For rules that deny or check.
    pub fn matches_any_case(&self, path: &RelPath) -> bool {
        self.folded.matches(&fold(path.as_str()))
    }

    pub fn as_str(&self) -> &str {
        &self.written
    }

    /// The part before the first segment that has a wildcard, if there is such a part.
    pub fn literal_start(&self) -> Option<RelPath> {
        let literal: Vec<_> = self.exact.literal.split('/').take_while(|part| !part.contains(WILDCARDS)).collect();
        literal.join("/").parse().ok()
    }
}

impl TryFrom<String> for Glob {
    type Error = Refusal;

    fn try_from(written: String) -> Result<Self, Refusal> {
        let (path, directory) = (relative(&written)?, written.ends_with('/'));
        let exact = Matcher::new(path.as_str(), directory)?;
        Ok(Self { exact, folded: Matcher::new(&fold(path.as_str()), directory)?, written })
    }
}

fn relative(written: &str) -> Result<RelPath, Refusal> {
    if written.starts_with(['/', '~']) {
        refuse!("{written:?} is not relative; spell it from the project's root, as in \"src/\"");
    }
    // These would match nothing, which leaves a gate or a protected path without effect.
    if written.contains('\\') || written.trim() != written {
        refuse!("{written:?} has a backslash or a space at one end; separate with `/` and remove the space");
    }
    if written.split_once('{').and_then(|(_, rest)| rest.split_once('}')).is_some_and(|(set, _)| set.contains(',')) {
        refuse!("{written:?} has {{a,b}} alternatives, which are not supported; write one entry for each");
    }
    written.trim_end_matches('/').parse()
}

fn first_segment(path: &RelPath) -> &str {
    path.parents().next().unwrap_or(path.as_str())
}

fn compile(pattern: &str) -> Result<Pattern, Refusal> {
    Pattern::new(pattern)
        .map_err(|error| refusal!("{pattern:?} is no pattern ({}); write a literal `[` as `[[]`", error.msg))
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.written)
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scopes_cover_what_they_say() {
        for (scope, path, covered) in [
            ("src/", "src/a/.b", true),
            ("src/", "src2/a", false),
            ("src/", "SRC/a", false),
            ("src/", "src", false),
            ("src", "src/a", false),
            ("./README.md", "README.md", true),
            ("src/*.py", "src/a.py", true),
            ("src/*.py", "src/x/a.py", false),
            ("src/*.py", "src/.a.py", false),
            ("crates/*/src/", "crates/x/src/a/b.rs", true),
            ("crates/*/src/", "crates/.x/src/a", false),
            ("app/[id]/", "app/[id]/page.tsx", true),
            ("src/?.md", "src/é.md", true),
        ] {
            let scope = Scope::try_from(scope.to_owned()).unwrap();
            assert_eq!(scope.covers(&path.parse().unwrap()), covered, "{scope} {path}");
        }
    }

    #[test]
    fn dangerous_scopes_do_not_load() {
        for scope in ["*", "*.md", "s*/a", "src/**", "../a", "/etc/", "~/a", ".claude/", "a/.git/", "", "./", "a/[b"] {
            assert!(Scope::try_from(scope.to_owned()).is_err(), "{scope}");
        }
    }

    #[test]
    fn globs_cross_directories() {
        for (glob, path, matched) in [
            ("src/*.py", "SRC/x/A.PY", true),
            ("*.py", "src/.a\n.py", true),
            ("**/*.py", "a.py", true),
            ("src/**.py", "src/x/a.py", true),
            ("vendor", "Vendor/x/y", true),
            ("vendor/", "vendor/x", true),
            ("vendor", "vendor2/x", false),
            ("a/*/gen/", "a/b/gen/c", true),
        ] {
            let glob = Glob::try_from(glob.to_owned()).unwrap();
            assert_eq!(glob.matches_any_case(&path.parse().unwrap()), matched, "{glob} {path}");
        }
        assert!(Glob::try_from("*.{js,ts}".to_owned()).is_err());
    }
}
