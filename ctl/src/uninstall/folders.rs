//! Tells our files in a project's `.agentteams*` folders from those of the Python runner or of a person.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use wire::places::{
    ACKS, BIN, HEARTBEATS, MCP_REQUESTS, MCP_SERVER, PLAIN_RESULTS, PROJECT_FOLDERS, REQUESTS, RUNNER_LOCK,
    SEALED_RESULTS,
};

/// Folders whose files we name by an id or a hash.
const SPOOLS: [&str; 6] = [REQUESTS, MCP_REQUESTS, ACKS, SEALED_RESULTS, PLAIN_RESULTS, ".agentteams/roles"];
const ID_DIGITS: usize = 32;

/// A folder stands for all that is in it.
#[derive(Default)]
pub struct Sorted {
    pub ours: Vec<PathBuf>,
    pub others: Vec<PathBuf>,
}

/// `is_shared` says that another runner is serving the project. The queues are then in its use.
pub fn sort(root: &Path, is_shared: bool) -> Sorted {
    let mut sorted = Sorted::default();
    PROJECT_FOLDERS.iter().for_each(|top| sorted.add(root, Path::new(top), is_shared));
    sorted
}

impl Sorted {
    fn add(&mut self, root: &Path, path: &Path, is_shared: bool) {
        let whole = root.join(path);
        let Ok(found) = whole.symlink_metadata() else { return };
        if !found.is_dir() || !(is_one_of(path, &PROJECT_FOLDERS) || is_one_of(path, &SPOOLS) || path == BIN) {
            let is_ours = path == MCP_SERVER && found.is_file() || !is_shared && is_queue_file(path, &whole, &found);
            return if is_ours { self.ours.push(whole) } else { self.others.push(whole) };
        }
        let mut names: Vec<_> = fs::read_dir(&whole).into_iter().flatten().flatten().map(|it| it.file_name()).collect();
        names.sort();
        let mut inside = Self::default();
        // While anything stays, so does the file that keeps it out of git.
        let is_ignore_file = |file: &Path| file.ends_with(".gitignore") && is_one_of(path, &PROJECT_FOLDERS);
        let files = names.iter().map(|name| path.join(name)).filter(|file| !is_ignore_file(file));
        files.for_each(|file| inside.add(root, &file, is_shared));
        if is_shared && inside.ours.is_empty() {
            self.others.push(whole);
        } else if inside.others.is_empty() {
            self.ours.push(whole);
        } else {
            self.ours.extend(inside.ours);
            self.others.extend(inside.others);
        }
    }
}

fn is_one_of(path: &Path, paths: &[&str]) -> bool {
    paths.iter().any(|one| path == *one)
}

fn is_queue_file(path: &Path, whole: &Path, found: &Metadata) -> bool {
    if !path.parent().is_some_and(|folder| is_one_of(folder, &SPOOLS)) {
        return found.is_file() && (is_one_of(path, &HEARTBEATS) || path == RUNNER_LOCK);
    }
    if found.is_dir() {
        // Codex leaves empty mount points in a folder that it may write.
        return fs::read_dir(whole).is_ok_and(|mut entries| entries.next().is_none());
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.trim_start_matches('.').bytes().take_while(u8::is_ascii_hexdigit).count() >= ID_DIGITS
}
