//! Finds the program that a command or gate names.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use policy::{Refusal, Site, refusal, refuse, text};

pub fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0)
}

fn is_in(path: &Path, directory: &Path) -> bool {
    path.starts_with(directory) || path.canonicalize().is_ok_and(|real| real.starts_with(directory))
}

/// The directories of the operator's PATH, without those that agents could fill.
pub fn search_path(path: &str, root: &Path) -> Vec<PathBuf> {
    let mut directories = Vec::new();
    for directory in std::env::split_paths(path) {
        if directory.is_absolute() && !directories.contains(&directory) && !is_in(&directory, root) {
            directories.push(directory);
        }
    }
    directories
}

/// `directory` is where a relative path starts. A program in the project need not exist: a view may have it.
pub fn find(name: &str, directory: &Path, path: &[PathBuf], exec: &[String], site: &Site) -> Result<PathBuf, Refusal> {
    let program = if name.contains('/') {
        let (near, from_root) = (directory.join(site.expand(name)), site.root.join(name));
        let program = if !near.exists() && from_root.exists() { from_root } else { near };
        if !program.starts_with(&site.root) && !is_executable(&program) {
            refuse!("there is no program {name:?}; ask the operator to install it, or to correct the brief");
        }
        program.components().collect()
    } else {
        let mut candidates = path.iter().map(|directory| directory.join(name));
        candidates.find(|it| is_executable(it) && !is_in(it, &site.root)).ok_or_else(|| {
            refusal!(
                "{name:?} is not on the operator's PATH (outside the project); ask the operator to install it, or to run \
                 `agentteams-ctl init` again from a shell that finds it"
            )
        })?
    };
    let holds = |allowed: &String| {
        let allowed = site.expand(allowed).canonicalize();
        allowed.is_ok_and(|it| is_in(&program, &it) || program.parent().is_some_and(|parent| is_in(parent, &it)))
    };
    if !exec.is_empty() && !exec.iter().any(holds) {
        refuse!(
            "{} is not under an `exec` path ({}); ask the operator to add its directory to the brief",
            program.display(),
            text::list(exec)
        );
    }
    Ok(program)
}
