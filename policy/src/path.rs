//! Paths inside a project, and the fixed lists of those that agents may not write or read.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Refusal, limits, refusal, refuse, text};

/// The control plane at the project's root. The brief belongs to it too. Goose loads hooks from `.agents`.
pub const CONTROL_AT_ROOT: [&str; 9] =
    [".agents", ".claude", ".goose", ".codex", ".grok", ".github/agents", ".github/hooks", "sandbox", ".mcp.json"];
/// The control plane at any depth.
pub const CONTROL_ANYWHERE: [&str; 5] = [".git", ".claude", ".agentteams", ".agentteams-queue", ".agentteams-status"];

const CREDENTIAL_NAMES: [&str; 14] = [
    ".ssh",
    ".aws",
    ".gnupg",
    ".kube",
    ".docker",
    ".env",
    ".envrc",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".htpasswd",
    ".git-credentials",
    "credentials",
];
const CREDENTIAL_STARTS: [&str; 5] = [".env.", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"];
const CREDENTIAL_ENDS: [&str; 10] =
    [".env", ".key", ".pem", ".p12", ".pfx", ".jks", ".keystore", ".kdbx", ".tfstate", ".tfvars"];
const HARMLESS_NAMES: [&str; 3] = [".env.example", ".env.sample", ".env.template"];

/// A path below the project's root in its one spelling: no empty, `.` or `..` segment, and not the root itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RelPath(String);

impl RelPath {
    /// Accepts what a sender may write for a file: `src/a`, `./src//a`, or an absolute path inside `root`.
    pub fn in_project(path: &str, root: &Path) -> Result<Self, Refusal> {
        if path.ends_with('/') {
            refuse!("{} names a directory; name a file", quoted(path));
        }
        Self::or_root(path, root)?.ok_or_else(|| refusal!("{} names no file; give a path in the project", quoted(path)))
    }

    /// Like [`Self::in_project`] for a file or a directory. `None` is the root.
    pub fn or_root(path: &str, root: &Path) -> Result<Option<Self>, Refusal> {
        // The kernel's limit counts the terminator.
        if path.len() >= limits::PATH_BYTES {
            refuse!("the path is longer than {} bytes; use a shorter one", limits::PATH_BYTES - 1);
        }
        let relative = match Path::new(path).strip_prefix(root).ok().and_then(Path::to_str) {
            Some(inside) if path.starts_with('/') => inside,
            _ if path.starts_with('/') || path.starts_with("~/") => {
                refuse!("{} is outside the project; give a path relative to its root", quoted(path))
            }
            _ => path,
        };
        let segments: Vec<_> = relative.split('/').filter(|segment| !matches!(*segment, "" | ".")).collect();
        if segments.contains(&"..") {
            refuse!("{} has a `..` segment; spell the path from the project's root", quoted(path));
        }
        if path.contains('\0') {
            refuse!("{} has a NUL character, which no file name can hold; remove it", quoted(path));
        }
        if segments.iter().any(|segment| segment.len() > limits::NAME_BYTES) {
            refuse!("{} has a name longer than {} bytes; shorten it", quoted(path), limits::NAME_BYTES);
        }
        Ok((!segments.is_empty()).then(|| Self(segments.join("/"))))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The directory part, which is `.` at the root, and the base name.
    pub fn split(&self) -> (&str, &str) {
        self.0.rsplit_once('/').unwrap_or((".", &self.0))
    }

    /// The directories above this path, outermost first.
    pub fn parents(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.match_indices('/').map(|(at, _)| &self.0[..at])
    }

    /// Whether the path steers a harness, git or the runner. `brief` is the brief's path if it lies in the project.
    pub fn is_control_plane(&self, brief: Option<&RelPath>) -> bool {
        let path = fold(&self.0);
        CONTROL_AT_ROOT.iter().any(|top| is_within(&path, top))
            || path.split('/').any(|segment| CONTROL_ANYWHERE.contains(&segment))
            || brief.is_some_and(|brief| is_within(&path, &fold(&brief.0)))
    }

    /// Whether agents may read the path. Ask for the requested and for the resolved path.
    pub fn check_read(&self, brief: Option<&RelPath>) -> Result<(), Refusal> {
        let path = fold(&self.0);
        let has = |names: &[&str]| path.split('/').any(|segment| names.contains(&segment));
        if path.split('/').any(is_credential_name) {
            refuse!(
                "{self} has a name used for credentials, which agents cannot read; ask the operator for what you need"
            );
        }
        // A branch or a queue file can be named `references` too.
        let private = has(&[".git", ".hg", ".svn", ".agentteams", ".agentteams-queue", ".agentteams-status"]);
        if private || (self.is_control_plane(brief) && !in_references(&path, brief)) {
            refuse!("{self} is in the control plane, which agents cannot read; only its references folders are open");
        }
        Ok(())
    }
}

/// Whether a `references` folder lies in the control plane above or at `path`, with no control plane again below it.
fn in_references(path: &str, brief: Option<&RelPath>) -> bool {
    format!("{path}/").rsplit_once("/references/").is_some_and(|(above, below)| {
        RelPath(above.to_owned()).is_control_plane(None)
            && !below.split('/').any(|segment| CONTROL_ANYWHERE.contains(&segment))
            && brief.is_none_or(|brief| fold(&brief.0) != path)
    })
}

/// Whether one path segment is a name under which credentials are commonly kept.
pub fn is_credential_name(name: &str) -> bool {
    let name = &*fold(name);
    !HARMLESS_NAMES.contains(&name)
        && (CREDENTIAL_NAMES.contains(&name)
            || CREDENTIAL_STARTS.iter().any(|start| name.starts_with(start))
            || CREDENTIAL_ENDS.iter().any(|end| name.ends_with(end))
            || name.contains(".tfstate.")
            || (name.starts_with("credentials") && name.ends_with(".json")))
}

/// Whether `path` is `top` or lies below it.
pub fn is_within(path: &str, top: &str) -> bool {
    path.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The spelling that deny rules compare. Going through upper case also folds `ſ` to `s`, as file systems do.
pub(crate) fn fold(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        text.into()
    } else {
        text.to_uppercase().to_lowercase().into()
    }
}

fn quoted(path: &str) -> String {
    format!("{:?}", text::shorten(path, 200))
}

impl TryFrom<String> for RelPath {
    type Error = Refusal;

    fn try_from(path: String) -> Result<Self, Refusal> {
        path.parse()
    }
}

impl std::str::FromStr for RelPath {
    type Err = Refusal;

    /// Parses a relative path; an absolute one is refused.
    fn from_str(path: &str) -> Result<Self, Refusal> {
        Self::in_project(path, Path::new("\0"))
    }
}

impl AsRef<Path> for RelPath {
    fn as_ref(&self) -> &Path {
        self.0.as_ref()
    }
}

impl Borrow<str> for RelPath {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// Shows the path safely; [`RelPath::as_str`] gives it as it is.
impl fmt::Display for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&text::visible(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> RelPath {
        text.parse().unwrap()
    }

    #[test]
    fn every_spelling_of_a_path_is_one_path() {
        for spelling in ["src/a", "./src/a", "src//a", "src/./a", "/p/q/src/a", "/p//q/./src/a"] {
            assert_eq!(RelPath::in_project(spelling, Path::new("/p/q")), Ok(path("src/a")));
        }
        for bad in ["", ".", "src/", "/p/q", "/p/q2/a", "/p/q/../a", "src/../a", "~/a", "a\0", &"n".repeat(256)] {
            assert!(RelPath::in_project(bad, Path::new("/p/q")).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn the_control_plane_ignores_case() {
        let brief = path("team/brief.json");
        for inside in [".CLAUDE/x", "src/.git/config", "ſandbox/x", ".github/hooks/a", "Team/Brief.json", "a/.git"] {
            assert!(path(inside).is_control_plane(Some(&brief)), "{inside}");
        }
        for outside in ["src/sandbox/x", ".github/workflows/ci.yml", ".gitignore", "sandbox2", "a/.codex/x"] {
            assert!(!path(outside).is_control_plane(Some(&brief)), "{outside}");
        }
    }

    #[test]
    fn reads_stop_at_credentials_and_the_control_plane() {
        for open in ["src/credentials_test.py", ".env.example", ".claude/agents/references/a.md", "keys.rs"] {
            assert_eq!(path(open).check_read(None), Ok(()));
        }
        for closed in [
            "a/.ENV.local",
            "credentials/a",
            "x.tfstate.backup",
            ".claude/settings.json",
            ".claude/references/id_rsa",
            "a/references/.claude/settings.json",
            ".git/refs/heads/references/a",
            ".hg/x",
        ] {
            assert!(path(closed).check_read(None).is_err(), "{closed}");
        }
    }
}
