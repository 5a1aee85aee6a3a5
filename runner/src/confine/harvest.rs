//! Reads from the upper layer what a command changed, and decides each path.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use policy::command::Allowed;
use policy::output::{self, Fate};
use policy::{Base, Hex, Policy, RelPath, limits, text};

use super::Output;
use super::dir::{Dir, Kind, Status, TICK};
use super::fill::Fill;
use super::ignored::Ignored;
use super::watch::Changes;

/// All outputs of one command are held in memory.
const TOTAL_BYTES: usize = 128 << 20;

/// The base of an output whose real file changed during the command. No content has this hash.
const STALE: Base = Base::File(Hex([0; 32]));

#[derive(Default)]
pub struct Harvest {
    /// Each with the status of the file that the command left.
    pub outputs: Vec<(Output, Option<Status>)>,
    pub undeclared: Vec<String>,
    pub refused: Vec<String>,
    /// Files that were written, yet hold what they held.
    pub touched: Vec<(PathBuf, Status)>,
    /// What has to leave the upper layer, so that only caches stay.
    pub spent: Vec<PathBuf>,
    /// The directories that were looked into, each before those in it.
    pub opened: Vec<PathBuf>,
}

/// One finished command, and the layers that it ran on.
pub struct Field<'a> {
    pub policy: &'a Policy,
    pub command: &'a Allowed,
    pub real: &'a Dir,
    pub fill: &'a Fill,
    pub upper: &'a Dir,
    pub ignored: Ignored<'a>,
    pub started: SystemTime,
    /// What others did to the real project since then.
    pub meanwhile: &'a Changes,
}

struct Step {
    path: PathBuf,
    in_ignored: bool,
    /// A directory above was removed or replaced, so what the upper layer lacks is gone.
    in_replaced: bool,
}

struct Walk<'a> {
    field: Field<'a>,
    found: Harvest,
    waiting: Vec<Step>,
    bytes: usize,
    /// A file that was passed over because only someone else seems to have changed it.
    passed_over: Option<PathBuf>,
}

impl Field<'_> {
    pub fn harvest(self) -> Harvest {
        let mut walk =
            Walk { field: self, found: Harvest::default(), waiting: Vec::new(), bytes: 0, passed_over: None };
        if let Err(error) = walk.all() {
            walk.found
                .refused
                .push(format!("the command's changes cannot be read ({error}); have it write less, in plain files"));
        }
        walk.found.outputs.sort_by(|(a, _), (b, _)| a.path.cmp(&b.path));
        walk.found.undeclared.sort();
        walk.found
    }
}

impl Walk<'_> {
    fn all(&mut self) -> io::Result<()> {
        let top = Path::new("");
        self.field.upper.unlock(top)?;
        self.enter(top, true, false, false)?;
        while let Some(step) = self.waiting.pop() {
            self.visit(step)?;
            let Harvest { outputs, undeclared, refused, .. } = &self.found;
            if outputs.len() + undeclared.len() + refused.len() > limits::STAGED_CHANGES {
                return Err(io::Error::other(format!("there are more than {}", limits::STAGED_CHANGES)));
            }
        }
        // A file that was moved there has an old time too, and the move must not be kept as a bare delete.
        if let Some(path) = &self.passed_over
            && self.found.outputs.iter().any(|(output, _)| output.content.is_none())
        {
            let path = path.to_string_lossy();
            self.found.refused.push(format!("{} was saved while the command ran; run it again", text::visible(&path)));
        }
        Ok(())
    }

    fn enter(&mut self, directory: &Path, in_upper: bool, in_ignored: bool, in_replaced: bool) -> io::Result<()> {
        let Field { upper, fill, real, .. } = self.field;
        let mut names = BTreeSet::new();
        if in_upper {
            names.extend(upper.list(directory)?.into_iter().map(|(name, _)| name));
        }
        for tree in [fill.layer(), real] {
            if in_replaced && tree.kind(directory) == Some(Kind::Directory) {
                names.extend(tree.list(directory)?.into_iter().map(|(name, _)| name));
            }
        }
        if names.iter().any(|name| directory.as_os_str().len() + name.len() + 1 >= limits::PATH_BYTES) {
            return Err(io::Error::other("a path is too long"));
        }
        self.waiting.extend(names.into_iter().map(|name| Step { path: directory.join(name), in_ignored, in_replaced }));
        Ok(())
    }

    fn visit(&mut self, Step { path, in_ignored, in_replaced }: Step) -> io::Result<()> {
        let Field { upper, fill, real, command, .. } = self.field;
        let (in_upper, before) = (upper.status(&path), fill.locate(real, &path));
        let after = in_upper.filter(|status| status.kind != Kind::Whiteout);
        let is_directory = |status: Status| status.kind == Kind::Directory;
        let (was_directory, now_directory) =
            (before.is_some_and(|(_, it)| is_directory(it)), after.is_some_and(is_directory));
        if path.ends_with(".git") {
            self.found.spent.push(path);
            return Ok(());
        }
        let by_rule = in_ignored || self.field.ignored.names(&path, after.map_or(was_directory, is_directory));
        let ignored = by_rule && !fill.stages(&path) && !self.field.ignored.is_tracked(&path);
        let mut expected = command.expected_writes().unwrap_or_default().iter();
        if ignored && !expected.any(|it| Path::new(it.as_str()).starts_with(&path)) {
            return Ok(());
        }
        upper.unlock(&path)?;
        if was_directory || now_directory {
            self.enter(&path, now_directory, by_rule, in_replaced || !now_directory || upper.is_opaque(&path))?;
        }
        let (before, after) = (before.filter(|_| !was_directory), after.filter(|_| !now_directory));
        if before.is_some() || after.is_some() {
            self.decide(&path, before, after, ignored)?;
        }
        if now_directory {
            self.found.opened.push(path);
        } else if in_upper.is_some() {
            self.found.spent.push(path);
        }
        Ok(())
    }

    fn is_unchanged(&self, path: &Path, (tree, before): (&Dir, Status), after: Status) -> io::Result<bool> {
        let upper = self.field.upper;
        Ok(match after.kind {
            _ if (before.kind, before.size, before.executable()) != (after.kind, after.size, after.executable()) => {
                false
            }
            Kind::File => tree.hash(path)? == upper.hash(path)?,
            Kind::Link => tree.link_target(path) == upper.link_target(path),
            _ => false,
        })
    }

    /// Opening a file for writing copies it. That copy differs from the real file once someone saves that.
    fn is_only_opened(&self, path: &Path, before: Option<Status>, after: Status) -> bool {
        let mut expected = self.field.command.expected_writes().unwrap_or_default().iter();
        after.kind == Kind::File
            && after.modified + TICK < self.field.started
            && before.is_none_or(|it| it.executable() == after.executable())
            && !expected.any(|it| Path::new(it.as_str()) == path)
            && self.was_saved(path)
    }

    /// Whether the real file changed under the command. For a staged file the engine knows which one it started from.
    fn was_saved(&self, path: &Path) -> bool {
        let Field { real, fill, meanwhile, started, .. } = self.field;
        let saved = real.status(path).is_some_and(|it| it.kind != Kind::Directory && it.changed > started)
            || path.ancestors().any(|it| meanwhile.paths.contains(it));
        saved && !fill.stages(path)
    }

    /// For a path that is, or was, something other than a directory.
    fn decide(
        &mut self,
        path: &Path,
        before: Option<(&Dir, Status)>,
        after: Option<Status>,
        ignored: bool,
    ) -> io::Result<()> {
        let Field { policy, command, upper, .. } = self.field;
        if let Some((before, after)) = before.zip(after)
            && self.is_unchanged(path, before, after)?
        {
            self.found.touched.extend((after.kind == Kind::File).then(|| (path.into(), after)));
            return Ok(());
        }
        if after.is_some_and(|after| self.is_only_opened(path, before.map(|(_, status)| status), after)) {
            self.passed_over = Some(path.into());
            return Ok(());
        }
        let spelt = path.to_string_lossy();
        let Ok(name) = spelt.parse::<RelPath>() else {
            self.found.undeclared.push(spelt.into());
            return Ok(());
        };
        match output::fate(policy, command, &name, ignored) {
            Fate::Dropped | Fate::Private => {}
            Fate::Undeclared => self.found.undeclared.push(spelt.into()),
            Fate::Staged => match self.obstacle(path, before.map(|(_, status)| status), after) {
                Some(obstacle) => self.found.refused.push(format!("the output {name} {obstacle}")),
                None => {
                    let content = after.map(|_| upper.read(path, limits::FILE_BYTES)).transpose()?;
                    self.bytes += content.as_ref().map_or(0, Vec::len);
                    if self.bytes > TOTAL_BYTES {
                        return Err(io::Error::other(format!("they are more than {} MiB", TOTAL_BYTES >> 20)));
                    }
                    let (base, executable) = (self.base(path, before)?, after.is_some_and(|it| it.executable()));
                    self.found.outputs.push((Output { path: name, base, content, executable }, after));
                }
            },
        }
        Ok(())
    }

    fn obstacle(&self, path: &Path, before: Option<Status>, after: Option<Status>) -> Option<String> {
        let only_files = "only regular files can be staged";
        Some(match (before.map(|it| it.kind), after) {
            _ if path.to_str().is_none() => "has a name that is not UTF-8; give it another".into(),
            (_, Some(Status { kind: Kind::Link, .. })) => format!("is a link; {only_files}"),
            (_, Some(Status { kind: Kind::Special, .. })) => format!("is a FIFO or a socket; {only_files}"),
            (Some(Kind::Link | Kind::Special), _) => {
                format!("replaces or removes a link or a special file; {only_files}")
            }
            (_, Some(Status { size, .. })) if size > limits::FILE_BYTES as u64 => format!(
                "has {}, more than the limit of {} MiB; have git ignore it, or make it smaller",
                text::count(size as usize, "byte"),
                limits::FILE_BYTES >> 20
            ),
            _ => return None,
        })
    }

    fn base(&self, path: &Path, before: Option<(&Dir, Status)>) -> io::Result<Base> {
        let hash = before.map(|(tree, _)| tree.hash(path)).transpose()?;
        // Asked after hashing, so that a save between the two is caught.
        Ok(if self.was_saved(path) { STALE } else { hash.into() })
    }
}
