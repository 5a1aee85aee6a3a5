//! The one description of what the orchestrator may not read or change.

use std::path::{Component, Path, PathBuf};

use super::{Host, Kind, text_of};
use crate::Site;
use crate::brief::{Framework, Profile};
use crate::path::CONTROL_AT_ROOT;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Hidden,
    ReadOnly,
    /// Writable, although it lies in a folder that is not.
    Open,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub path: PathBuf,
    pub access: Access,
    pub is_folder: bool,
}

/// In the home directory. A path that ends in `/` is a folder.
const HOME: [(&str, Access); 17] = [
    // Keys, approvals and grants; then ledgers and staged content.
    (".config/agentteams/", Access::Hidden),
    (".local/state/agentteams/", Access::Hidden),
    // Each of these can make the user's manager or bus start a program.
    (".config/systemd/", Access::ReadOnly),
    (".config/environment.d/", Access::ReadOnly),
    (".local/share/systemd/", Access::ReadOnly),
    (".local/share/dbus-1/", Access::ReadOnly),
    // Each of these can make a harness start a server or a hook. Claude Code keeps plans and notes beside them.
    (".claude.json", Access::ReadOnly),
    (".claude/settings.json", Access::ReadOnly),
    (".claude/agents/", Access::ReadOnly),
    (".claude/commands/", Access::ReadOnly),
    (".claude/hooks/", Access::ReadOnly),
    (".claude/plugins/", Access::ReadOnly),
    (".claude/skills/", Access::ReadOnly),
    (".codex/", Access::ReadOnly),
    (".config/goose/", Access::ReadOnly),
    (".agents/", Access::ReadOnly),
    (".gitconfig", Access::ReadOnly),
];

/// What `exclusive` also hides in the home directory.
const CREDENTIALS: &str = ".ssh/ .aws/ .azure/ .gnupg/ .kube/ .docker/ .config/gcloud/ .config/gh/ .netrc .npmrc .pypirc \
                           .git-credentials .cargo/credentials.toml";

/// In the project, beside the control plane, with the access in a harness's own sandbox and in our wrapper. The MCP
/// server runs outside the first and inside the second.
const PROJECT: [(&str, Access, Access); 6] = [
    (".agentteams/", Access::Hidden, Access::ReadOnly),
    (".agentteams-queue/", Access::Hidden, Access::ReadOnly),
    (".agentteams-queue/requests/", Access::Open, Access::Open),
    (".agentteams-queue/acks/", Access::Open, Access::Open),
    (".agentteams-queue/mcp-requests/", Access::Hidden, Access::Open),
    (".agentteams-status/", Access::ReadOnly, Access::ReadOnly),
];

const BINARIES: [&str; 4] = ["agentteams-ctl", "agentteams-mcp", "agentteams-runner", "agentteams-sandbox"];

#[derive(Clone, Debug)]
pub struct Boundary {
    pub root: PathBuf,
    pub home: PathBuf,
    /// The repository's directory, which the orchestrator writes when it commits.
    pub git: Option<PathBuf>,
    /// Sorted, so that a folder comes before what lies in it.
    pub rules: Vec<Rule>,
    ctl: PathBuf,
    exclusive: bool,
}

impl Boundary {
    /// `ctl` is the running `agentteams-ctl`. `git` is the directory that the repository's work trees share.
    pub fn new(site: &Site, profile: Option<Profile>, ctl: &Path, git: Option<&Path>, host: &dyn Host) -> Self {
        let (root, home, exclusive) = (&site.root, &site.home, profile == Some(Profile::Exclusive));
        let rule = |top: &Path, name: &str, access| Rule {
            path: tidy(&top.join(name)),
            access,
            is_folder: name.ends_with('/'),
        };
        let read_only = |path: PathBuf, is_folder| Rule { path, access: Access::ReadOnly, is_folder };

        let mut rules: Vec<_> = HOME.iter().map(|(name, access)| rule(home, name, *access)).collect();
        rules.extend(CREDENTIALS.split(' ').filter(|_| exclusive).map(|name| rule(home, name, Access::Hidden)));
        rules.extend(PROJECT.iter().map(|(name, access, _)| rule(root, name, *access)));
        // What a harness would load is protected even if it does not exist yet.
        let control =
            CONTROL_AT_ROOT.iter().filter(|name| name.starts_with('.') || host.kind(&root.join(name)).is_some());
        rules.extend(control.map(|name| read_only(root.join(name), !name.ends_with(".json"))));
        rules.push(read_only(site.brief.clone(), false));
        rules.extend(BINARIES.map(|name| read_only(ctl.with_file_name(name), false)));
        // These name programs that the operator's next git command runs. A linked work tree's `.git` is a file.
        let of_git = git.into_iter().flat_map(|git| {
            [(git.join("hooks"), Kind::Directory), (git.join("config"), Kind::File), (root.join(".git"), Kind::File)]
        });
        let present = of_git.filter(|(path, kind)| host.kind(path) == Some(*kind));
        rules.extend(present.map(|(path, kind)| read_only(path, kind == Kind::Directory)));
        rules.extend(main_tree_settings(root, git).map(|path| read_only(path, false)));
        rules.sort_by(|a, b| a.path.cmp(&b.path));
        Self { root: root.clone(), home: home.clone(), git: git.map(Into::into), rules, ctl: ctl.into(), exclusive }
    }

    /// The boundary of our own wrapper.
    pub fn wrapped(mut self) -> Self {
        for (name, _, access) in PROJECT {
            let path = self.root.join(name);
            self.rules.iter_mut().filter(|rule| rule.path == path).for_each(|rule| rule.access = access);
        }
        self
    }

    /// The rules that take something away.
    pub fn limits(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(|rule| rule.access != Access::Open)
    }

    pub fn openings(&self) -> impl Iterator<Item = &Path> {
        self.rules.iter().filter(|rule| rule.access == Access::Open).map(|rule| &*rule.path)
    }

    /// The paths from just below the project's root down to `path`. None if it lies elsewhere.
    pub fn steps_to<'a>(&self, path: &'a Path) -> impl Iterator<Item = &'a Path> + use<'a> {
        let below_root = |step: &&Path| step.starts_with(&self.root) && *step != self.root;
        path.ancestors().take_while(below_root).collect::<Vec<_>>().into_iter().rev()
    }

    /// A path as the operator would write it.
    pub fn shown(&self, path: &Path) -> String {
        self.spelt(path, "", "")
    }

    /// `path` after `in_project` if it lies in the project, after `~/` if in the home, and else after `elsewhere`.
    pub(super) fn spelt(&self, path: &Path, in_project: &str, elsewhere: &str) -> String {
        match (path.strip_prefix(&self.root), path.strip_prefix(&self.home)) {
            (Ok(rest), _) if path != self.root => format!("{in_project}{}", rest.display()),
            (_, Ok(rest)) => format!("~/{}", rest.display()),
            _ => format!("{elsewhere}{}", path.display()),
        }
    }

    /// A path from a harness's settings, where a relative one starts at `base`.
    pub(super) fn resolve(&self, written: &str, base: &Path) -> PathBuf {
        let written = Path::new(written.strip_suffix("/**").unwrap_or(written));
        tidy(&written.strip_prefix("~").map_or_else(|_| base.join(written), |rest| self.home.join(rest)))
    }

    /// The shell command of the PreToolUse hook.
    pub(super) fn hook(&self, harness: Framework) -> String {
        let ctl = text_of(&self.ctl);
        let profile = if self.exclusive { "exclusive" } else { "confined" };
        let ctl = shlex::try_quote(&ctl).expect("a path has no NUL");
        format!("{ctl} hook --profile {profile} --harness {}", harness.name())
    }

    pub(super) fn server(&self) -> String {
        text_of(&self.root.join(".agentteams/bin/agentteams-mcp"))
    }
}

/// In a linked work tree, Claude Code also reads the local settings of the main one.
pub(super) fn main_tree_settings(root: &Path, git: Option<&Path>) -> Option<PathBuf> {
    let main = git.filter(|git| git.ends_with(".git"))?.parent().filter(|main| *main != root)?;
    Some(main.join(".claude/settings.local.json"))
}

/// Without `.`, `..` and a last `/`.
fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            tidy.pop();
        } else {
            tidy.push(part);
        }
    }
    tidy
}
