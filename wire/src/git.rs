//! Where a repository keeps its files, found without running git.

use std::fs;
use std::path::{Path, PathBuf};

/// The git directory of the work tree that holds `folder`.
pub fn directory(folder: &Path) -> Option<PathBuf> {
    let mark = folder.ancestors().map(|above| above.join(".git")).find(|mark| mark.exists())?;
    if mark.is_dir() { mark.canonicalize().ok() } else { named_in(&mark, "gitdir: ") }
}

/// The directory that the work trees of a repository share.
pub fn common_directory(git_dir: &Path) -> PathBuf {
    named_in(&git_dir.join("commondir"), "").unwrap_or_else(|| git_dir.into())
}

/// The root of the linked work tree that the repository has on record for `git_dir`.
pub fn linked_root(git_dir: &Path) -> Option<PathBuf> {
    Some(named_in(&git_dir.join("gitdir"), "")?.parent()?.into())
}

fn named_in(file: &Path, label: &str) -> Option<PathBuf> {
    let text = fs::read_to_string(file).ok()?;
    file.with_file_name(text.strip_prefix(label)?.trim_end()).canonicalize().ok()
}
