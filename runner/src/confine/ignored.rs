//! Which paths the real project ignores. Rules are read as they are needed, and never from a layer.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder, gitconfig_excludes_path};
use policy::{limits, output};
use wire::git::common_directory;

use super::dir::{Dir, parents};
use super::survey::Repositories;

pub struct Ignored<'a> {
    real: &'a Dir,
    repositories: &'a Repositories,
    /// By absolute directory.
    rules: HashMap<PathBuf, Gitignore>,
    outermost: Option<&'a Path>,
}

impl<'a> Ignored<'a> {
    pub fn new(real: &'a Dir, repositories: &'a Repositories) -> Self {
        Self { real, repositories, rules: HashMap::new(), outermost: None }
    }

    /// As in git, no rule applies to a tracked path.
    pub fn is_tracked(&self, path: &Path) -> bool {
        self.repositories.tracks(&self.real.path().join(path))
    }

    /// Whether a rule names this very path. What lies in an ignored directory is ignored too.
    pub fn names(&mut self, path: &Path, is_directory: bool) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let beside = |manifest: &&str| self.real.status(&path.with_file_name(manifest)).is_some();
        let builds_here = || parents(path).is_empty() || output::TARGET_MANIFESTS.iter().any(beside);
        if output::is_cache_name(&name) || (name == "target" && is_directory && builds_here()) {
            return true;
        }
        let top = self.outermost();
        self.matches(top, &self.real.path().join(path), is_directory)
    }

    /// The outermost directory whose rules count. A repository that ignores the whole project, as one of dotfiles
    /// does, has no say in it.
    fn outermost(&mut self) -> &'a Path {
        if let Some(known) = self.outermost {
            return known;
        }
        let (root, repositories) = (self.real.path(), self.repositories);
        let top = root.ancestors().find(|folder| repositories.git_dir_of(folder).is_some()).unwrap_or(root);
        let disowned = root.ancestors().take_while(|folder| *folder != top).any(|it| self.matches(top, it, true));
        self.outermost.insert(if disowned { root } else { top })
    }

    /// Both paths are absolute.
    fn matches(&mut self, top: &Path, path: &Path, is_directory: bool) -> bool {
        for directory in path.ancestors().skip(1).take_while(|directory| directory.starts_with(top)) {
            if !self.rules.contains_key(directory) {
                self.rules.insert(directory.into(), self.read(directory));
            }
            let verdict = self.rules[directory].matched(path.strip_prefix(directory).unwrap_or(path), is_directory);
            if !verdict.is_none() {
                return verdict.is_ignore();
            }
        }
        false
    }

    /// The outermost ignored path at or above `path`.
    pub fn top<'p>(&mut self, path: &'p Path) -> Option<&'p Path> {
        let above = parents(path).into_iter().find(|parent| self.names(parent, true));
        above.or_else(|| self.names(path, self.real.kind(path) == Some(super::dir::Kind::Directory)).then_some(path))
    }

    fn read(&self, directory: &Path) -> Gitignore {
        let git_dir = self.repositories.git_dir_of(directory);
        let lists = git_dir.map(|it| [gitconfig_excludes_path(), Some(common_directory(it).join("info/exclude"))]);
        let excluded = lists.into_iter().flatten().flatten().filter_map(|file| std::fs::read(file).ok());
        let own = match directory.strip_prefix(self.real.path()) {
            Ok(inside) => self.real.read(&inside.join(".gitignore"), limits::FILE_BYTES),
            Err(_) => Dir::open(directory).and_then(|it| it.read(".gitignore".as_ref(), limits::FILE_BYTES)),
        };
        let mut rules = GitignoreBuilder::new(".");
        for file in excluded.chain(own) {
            for line in String::from_utf8_lossy(&file).trim_start_matches('\u{feff}').lines() {
                // Git, too, passes over a line that is no pattern.
                let _ = rules.add_line(None, line);
            }
        }
        rules.build().unwrap_or_else(|_| Gitignore::empty())
    }
}
