//! Which names in a project matter to what a command may see.

use std::path::Path;

use policy::path::is_credential_name;

use super::dir::Dir;

/// Where harnesses keep settings, sessions and other work trees, beside the agent files that a team tracks.
const HARNESS_DIRECTORIES: [&str; 4] = [".claude", ".codex", ".goose", ".grok"];
const HARNESS_SETTINGS: [&str; 6] =
    ["settings.json", "settings.local.json", "config.toml", "config.yaml", "secrets.yaml", "hooks.json"];
const PACKAGE_DIRECTORIES: [&str; 2] = ["node_modules", "site-packages"];
/// Public certificates without which installed packages cannot use TLS.
const CERTIFICATE_BUNDLES: [&str; 2] = ["cacert.pem", "roots.pem"];
/// The large parts of a git directory, whose names are those of objects and branches.
const GIT_BULK: [&str; 5] = ["objects", "refs", "logs", "lfs", "rr-cache"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notable {
    /// Hidden unless git tracks it or something in it.
    Sensitive,
    /// Always hidden.
    Private,
    /// Shown without its credentials.
    GitConfig,
    /// The `.git` of a repository.
    Repository,
}

/// What kind of directory a name is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    Project,
    Packages,
    Credentials,
    Harness,
    Git,
}

impl Zone {
    /// What the path is, and the zone inside it if that matters.
    pub fn judge(self, tree: &Dir, path: &Path, is_directory: bool) -> (Option<Notable>, Option<Self>) {
        let name = &*path.file_name().unwrap_or_default().to_string_lossy();
        match self {
            Self::Git if is_directory => (None, (!is_git_bulk(tree, path, name)).then_some(self)),
            Self::Git if name == "config" || name == "config.worktree" => (Some(Notable::GitConfig), None),
            // Backups and editors' swap files, which git does not read.
            Self::Git if name.contains("config") => (Some(Notable::Private), None),
            Self::Git => (is_credential_name(name).then_some(Notable::Private), None),
            _ if name == ".git" => (Some(Notable::Repository), Some(Self::Git)),
            _ if wire::places::PROJECT_FOLDERS.contains(&name) || name == ".mcp.json" => (Some(Notable::Private), None),
            Self::Harness if HARNESS_SETTINGS.contains(&name) || name == "worktrees" => (Some(Notable::Private), None),
            Self::Harness | Self::Credentials => (Some(Notable::Sensitive), Some(self)),
            // Libraries have modules called `credentials`. Files in them are still judged by their own names.
            Self::Packages if CERTIFICATE_BUNDLES.contains(&name) || (is_directory && name == "credentials") => {
                (None, Some(self))
            }
            _ if HARNESS_DIRECTORIES.contains(&name) => (Some(Notable::Sensitive), Some(Self::Harness)),
            _ if is_credential_name(name) => (Some(Notable::Sensitive), Some(Self::Credentials)),
            _ if PACKAGE_DIRECTORIES.contains(&name) => (None, Some(Self::Packages)),
            _ => (None, Some(self)),
        }
    }
}

/// A submodule may be called `logs` too, and its directory below `modules` has a configuration.
fn is_git_bulk(tree: &Dir, path: &Path, name: &str) -> bool {
    let in_git_directory =
        || path.with_file_name("").ends_with(".git") || tree.status(&path.with_file_name("HEAD")).is_some();
    name == "refs" || (GIT_BULK.contains(&name) && in_git_directory())
}
