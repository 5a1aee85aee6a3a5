//! The servers in a project's `.agentteams/bin/`. Harnesses start them unconfined, so each is pinned by its hash.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use policy::{Hex, Refusal, Sha256, refusal};
use sha2::Digest;

use crate::places::BIN;

/// The hash of every file there, by name.
pub fn read(root: &Path) -> Result<BTreeMap<String, Sha256>, Refusal> {
    let directory = root.join(BIN);
    if directory.ancestors().take(2).any(Path::is_symlink) {
        return Err(refusal!("{BIN} is reached through a link, which must be removed"));
    }
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(BTreeMap::new()),
        entries => entries.map_err(|error| refusal!("{BIN} cannot be read: {error}"))?,
    };
    let pin = |entry: fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        let plain = entry.file_type().is_ok_and(|kind| kind.is_file());
        let hash = if plain {
            hash(&entry.path())
        } else {
            Err(io::Error::other("it is not a plain file and must be removed"))
        };
        hash.map(|hash| (name.clone(), hash)).map_err(|error| refusal!("{BIN}/{name} cannot be pinned: {error}"))
    };
    entries.flatten().map(pin).collect()
}

fn hash(path: &Path) -> io::Result<Sha256> {
    let (mut file, mut hasher, mut block) = (File::open(path)?, sha2::Sha256::new(), [0; 1 << 15]);
    loop {
        match file.read(&mut block)? {
            0 => return Ok(Hex(hasher.finalize().into())),
            length => hasher.update(&block[..length]),
        }
    }
}
