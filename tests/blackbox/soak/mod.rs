//! The real runner under rough treatment.

mod full_disk;
mod kills;
mod surroundings;

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::support::{World, text};

/// Asserts that the ledger verifies and that no temporary file is left in `src`.
#[track_caller]
fn assert_sound(world: &World) {
    assert_eq!(world.send(json!({"kind": "verify-ledger"})).ok()["problems"], json!([]));
    assert_eq!(world.run(&["find", "src", "-name", ".*"]).ok(), "");
}

/// Asserts that the rows of `action` explain their files: each builds on the one before, and the last is on disk.
#[track_caller]
fn assert_rows_explain_files(world: &World, rows: &[Value]) {
    let mut hashes = HashMap::new();
    for row in rows {
        let before = hashes.insert(text(row, "path"), text(row, "new"));
        assert_eq!(before.as_deref().unwrap_or("absent"), row["base"], "{row}");
    }
    hashes.iter().for_each(|(path, hash)| assert_eq!(&world.base(path), hash, "{path}"));
}
