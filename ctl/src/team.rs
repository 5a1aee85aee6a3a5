//! A project's agent files on disk.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use policy::brief::Framework;
use policy::team::{AgentFile, Fault, Team};
use policy::{Brief, limits, write_policy};

use crate::context::{brief_path, read_brief};

/// Fewer files than this are not worth a thread.
const FILES_FOR_A_THREAD: usize = 64;

#[derive(clap::Args)]
pub struct BriefArg {
    /// The brief [default: the enrolled one, else brief.json]
    #[arg(long, value_name = "FILE")]
    pub brief: Option<PathBuf>,
}

impl BriefArg {
    pub fn read(&self, root: &Path) -> Result<Brief> {
        read_brief(&brief_path(root, self.brief.as_deref())?)
    }
}

/// The agents that the project has for `framework`.
pub fn load(root: &Path, framework: Framework) -> Team {
    let found = list(root, framework.agents_folder(), framework.suffixes());
    let parse = |share: &[Found]| share.iter().filter_map(|it| it.read(root).parse(framework)).collect::<Vec<_>>();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut shares = found.chunks(found.len().div_ceil(cores).max(FILES_FOR_A_THREAD));
    std::thread::scope(|scope| {
        let ours = shares.next().unwrap_or_default();
        let threads: Vec<_> = shares.map(|share| scope.spawn(|| parse(share))).collect();
        let theirs = threads.into_iter().flat_map(|thread| thread.join().expect("parsing does not panic"));
        Team::of(framework, parse(ours).into_iter().chain(theirs))
    })
}

/// The teams that are under the policy, and a note on each that is not.
pub fn under_policy(root: &Path, brief: &Brief) -> Result<(Vec<Team>, Vec<String>)> {
    let (mut teams, mut notes) = (Vec::new(), Vec::new());
    for framework in Framework::ALL {
        let in_force = write_policy::resolve(brief, framework.name())?.is_some();
        match load(root, framework) {
            team if team.members.is_empty() && team.unreadable.is_empty() => {}
            team if in_force => teams.push(team),
            _ => notes.push(format!("The brief does not put {} under the policy.", framework.agents_folder())),
        }
    }
    Ok((teams, notes))
}

/// The files at any depth of `folder` whose names end in one of `suffixes`, by path. No link is followed.
pub fn files(root: &Path, folder: &str, suffixes: &[&str]) -> Vec<AgentFile> {
    list(root, folder, suffixes).iter().map(|found| found.read(root)).collect()
}

/// A path, and why it is not to be read.
struct Found(PathBuf, Option<Fault>);

impl Found {
    fn read(&self, root: &Path) -> AgentFile {
        let read = || read_text(&root.join(&self.0)).map_err(|error| unreadable(&error));
        AgentFile { path: self.0.to_string_lossy().into(), text: self.1.clone().map_or_else(read, Err) }
    }
}

fn list(root: &Path, folder: &str, suffixes: &[&str]) -> Vec<Found> {
    let mut found = Vec::new();
    let is_absent = |error: io::Error| matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
    if !root.join(folder).metadata().is_err_and(is_absent) {
        let mut above = Path::new(folder).ancestors().filter(|part| !part.as_os_str().is_empty());
        match above.find(|part| root.join(part).is_symlink()) {
            Some(link) => found.push(Found(link.into(), Some(linked()))),
            None => walk(root, Path::new(folder), suffixes, &mut found),
        }
    }
    found.sort_unstable_by(|a, b| a.0.as_os_str().cmp(b.0.as_os_str()));
    found
}

fn walk(root: &Path, folder: &Path, suffixes: &[&str], found: &mut Vec<Found>) {
    let entries = match fs::read_dir(root.join(folder)).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Ok(entries) => entries,
        Err(error) => return found.push(Found(folder.into(), Some(unreadable(&error)))),
    };
    for entry in entries {
        let path = folder.join(entry.file_name());
        let is_named = suffixes.iter().any(|suffix| path.as_os_str().as_encoded_bytes().ends_with(suffix.as_bytes()));
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => walk(root, &path, suffixes, found),
            Ok(kind) if kind.is_symlink() && (is_named || !entry.path().is_file()) => {
                found.push(Found(path, Some(linked())));
            }
            _ if !is_named => {}
            Ok(kind) if kind.is_file() && path.to_str().is_some() => found.push(Found(path, None)),
            _ => found.push(Found(path, Some(unreadable(&io::Error::other("not a regular file with a UTF-8 name"))))),
        }
    }
}

fn linked() -> Fault {
    Fault::new(1, "it is a link, so what it declares can change elsewhere", "put a copy of its target in its place")
}

fn unreadable(error: &io::Error) -> Fault {
    Fault::new(1, format!("it cannot be read ({error})"), "make it a readable UTF-8 text file, or move it away")
}

pub fn read_text(path: &Path) -> io::Result<String> {
    let (mut text, limit) = (String::with_capacity(16 << 10), limits::FILE_BYTES as u64);
    if fs::File::open(path)?.take(limit + 1).read_to_string(&mut text)? as u64 > limit {
        return Err(io::Error::other(format!("larger than {} MiB", limit >> 20)));
    }
    text.shrink_to_fit();
    Ok(text)
}

/// The text of a file that need not exist.
pub fn read_optional(path: &Path) -> Result<Option<String>> {
    match read_text(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        text => text.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Replaces or makes a file in the project in one step, keeping its mode.
pub fn save(root: &Path, path: &str, text: &str) -> Result<()> {
    let target = root.join(path);
    let folder = target.parent().unwrap_or(root);
    if !folder.ancestors().find_map(|above| above.canonicalize().ok()).is_some_and(|real| real.starts_with(root)) {
        bail!("{path} lies behind a link that leaves the project; replace the link with a folder");
    }
    let write = || -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let mut new = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(folder)?;
        if let Ok(old) = fs::metadata(&target) {
            new.as_file().set_permissions(old.permissions())?;
        }
        new.write_all(text.as_bytes())?;
        new.as_file().sync_data()?;
        Ok(new.persist(&target).map(drop)?)
    };
    write().with_context(|| format!("cannot write {path}"))
}
