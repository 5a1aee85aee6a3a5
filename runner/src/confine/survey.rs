//! What is hidden in a project and its git directory, from their watches and git's index.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use policy::{Sha256, limits, redact};
use wire::git::common_directory;

use super::dir::{Dir, Status};
use super::index::{Index, Tracked};
use super::notable::{Notable, Zone};
use super::watch::{Changes, Watch};

/// How the view differs from the disk before anything is staged, by absolute path.
pub type Veil = BTreeMap<PathBuf, Cover>;

pub enum Cover {
    Absent,
    Replaced { content: Vec<u8>, hash: Sha256 },
}

impl From<Vec<u8>> for Cover {
    fn from(content: Vec<u8>) -> Self {
        Self::Replaced { hash: Sha256::of(&content), content }
    }
}

/// The repositories in a project, by the absolute path of their work tree.
#[derive(Default)]
pub struct Repositories(BTreeMap<PathBuf, Repository>);

struct Repository {
    git_dir: PathBuf,
    index: Option<Status>,
    /// Read on first use, and shared with the next survey while the index stays the same.
    tracked: Arc<std::sync::OnceLock<Tracked>>,
}

impl Repositories {
    /// Those that the absolute path lies in, innermost first, each with the path inside it.
    fn around<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (&'a Repository, &'a Path)> {
        path.ancestors().skip(1).filter_map(|top| self.0.get(top).zip(path.strip_prefix(top).ok()))
    }

    /// Whether git tracks the absolute path or something below it.
    pub fn tracks(&self, path: &Path) -> bool {
        self.around(path).any(|(it, inside)| it.tracked.get_or_init(|| Tracked::read(&it.git_dir)).has(inside))
    }

    pub fn git_dir_of(&self, work_tree: &Path) -> Option<&Path> {
        self.0.get(work_tree).map(|repository| &*repository.git_dir)
    }

    fn are_current(&self) -> bool {
        self.0.values().all(|it| Status::of(&it.git_dir.join("index")) == it.index)
    }
}

/// The project as it was at one moment.
#[derive(Clone, Default)]
pub struct Findings {
    pub veil: Arc<Veil>,
    pub repositories: Arc<Repositories>,
}

pub struct Survey {
    project: Watch,
    /// For a linked work tree or a submodule: the git directory outside it.
    outside: Option<Watch>,
    git_dir: Option<PathBuf>,
    findings: Option<Findings>,
}

impl Survey {
    pub fn new(root: &Path, git_dir: Option<PathBuf>) -> Self {
        let outside = git_dir.as_deref().map(common_directory).filter(|it| !it.starts_with(root) && it.is_dir());
        let outside = outside.map(|directory| Watch::new(directory, Zone::Git));
        Self { project: Watch::new(root.into(), Zone::Project), outside, git_dir, findings: None }
    }

    pub fn outside_git_dir(&self) -> Option<&Path> {
        self.outside.as_ref().map(Watch::root)
    }

    pub fn listen(&mut self) -> Arc<Mutex<Changes>> {
        self.project.listen()
    }

    pub fn refresh(&mut self) -> io::Result<Findings> {
        let known = self.findings.take();
        let news = self.project.refresh()? | self.outside.as_mut().map_or(Ok(false), Watch::refresh)?;
        let findings = match known {
            Some(known) if !news && known.repositories.are_current() => known,
            known => {
                let repositories = self.repositories(&known.unwrap_or_default().repositories);
                Findings { veil: self.veil(&repositories)?.into(), repositories: repositories.into() }
            }
        };
        Ok(self.findings.insert(findings).clone())
    }

    fn repositories(&self, known: &Repositories) -> Repositories {
        let root = self.project.root();
        let found = self.project.notable().iter().filter(|(_, it)| **it == Notable::Repository);
        let inside = found.map(|(path, _)| root.join(path)).filter_map(|mark| {
            let work_tree = mark.parent()?.to_owned();
            if mark.is_dir() {
                return Some((work_tree, mark));
            }
            let text = Dir::open(&work_tree).ok()?.read(".git".as_ref(), limits::PATH_BYTES).ok()?;
            let git_dir = work_tree.join(str::from_utf8(&text).ok()?.strip_prefix("gitdir: ")?.trim_end());
            Some((work_tree, git_dir.canonicalize().ok()?))
        });
        // The project may be only a folder of its repository.
        let top = work_tree_of(root).map(Path::to_owned);
        let repository = |(work_tree, git_dir): (PathBuf, PathBuf)| {
            let index = Status::of(&git_dir.join("index"));
            let same = known.0.get(&work_tree).filter(|it| it.index == index && it.git_dir == git_dir);
            (work_tree, Repository { git_dir, index, tracked: same.map(|it| it.tracked.clone()).unwrap_or_default() })
        };
        Repositories(top.zip(self.git_dir.clone()).into_iter().chain(inside).map(repository).collect())
    }

    fn veil(&self, repositories: &Repositories) -> io::Result<Veil> {
        let mut veil = Veil::new();
        for watch in [&self.project].into_iter().chain(&self.outside) {
            let (tree, mut last_absent) = (Dir::open(watch.root())?, None);
            for (relative, notable) in watch.notable() {
                let path = watch.root().join(relative);
                let cover = match notable {
                    _ if last_absent.is_some_and(|above| relative.starts_with(above)) => continue,
                    Notable::Repository => continue,
                    Notable::Sensitive if repositories.tracks(&path) => continue,
                    Notable::Sensitive | Notable::Private => Cover::Absent,
                    Notable::GitConfig => tree.read(relative, limits::FILE_BYTES).map_or(Cover::Absent, |bytes| {
                        redact::git_config(&String::from_utf8_lossy(&bytes)).into_bytes().into()
                    }),
                };
                if matches!(cover, Cover::Absent) {
                    last_absent = Some(relative);
                }
                veil.insert(path, cover);
            }
        }
        let indexes = indexes_without_hidden(self.project.root(), &veil, repositories);
        veil.extend(indexes);
        Ok(veil)
    }
}

fn work_tree_of(root: &Path) -> Option<&Path> {
    root.ancestors().find(|folder| folder.join(".git").exists())
}

/// The folders above a project that is only a part of its repository, innermost first.
pub fn folders_above(root: &Path) -> impl Iterator<Item = &Path> {
    let top = work_tree_of(root).unwrap_or(root);
    root.ancestors().skip(1).take_while(move |folder| folder.starts_with(top))
}

/// Harness settings are hidden even if tracked, and so is the repository outside the project. `git status` and
/// `git diff` should not call them deleted.
fn indexes_without_hidden(root: &Path, veil: &Veil, repositories: &Repositories) -> Veil {
    let mut hidden = HashMap::<&Path, Vec<&Path>>::new();
    let outer = repositories.around(root).next().map(|(repository, project)| (&*repository.git_dir, project));
    hidden.extend(outer.map(|(git_dir, _)| (git_dir, Vec::new())));
    for path in veil.keys().filter(|path| repositories.tracks(path)) {
        if let Some((repository, inside)) = repositories.around(path).next() {
            hidden.entry(&repository.git_dir).or_default().push(inside);
        }
    }
    let cover = |(git_dir, paths): (&Path, Vec<&Path>)| {
        let is_outside = |path: &Path| outer.is_some_and(|(it, project)| it == git_dir && !path.starts_with(project));
        let index = Index::read(git_dir, "index")?.assuming_unchanged(|path| is_outside(path) || paths.contains(&path));
        Some((git_dir.join("index"), index?.into()))
    };
    hidden.into_iter().filter_map(cover).collect()
}
