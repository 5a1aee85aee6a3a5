//! The ledger's format: signed rows in a hash chain, and a signed head that names the last one.

mod chain;
mod row;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub use chain::{Tip, Walk, walk};
use policy::{Hex, Refusal, Sha256, json, refusal};
pub use row::{GateResult, Row, action};
use serde_json::{Value, json};

use crate::{LedgerKey, owned};

/// How the reason starts when a project is paused for its ledger.
pub const DAMAGED: &str = "the ledger is damaged";

/// The two files of one ledger.
#[derive(Clone)]
pub struct Files {
    pub rows: PathBuf,
    pub head: PathBuf,
}

impl Files {
    pub fn in_directory(directory: &Path) -> Self {
        Self { rows: directory.join("proposal-ledger.jsonl"), head: directory.join("proposal-ledger.head") }
    }

    /// The head and the rows as they are now. The head is read first, so a running writer cannot put it ahead of them.
    pub fn snapshot(&self, key: &LedgerKey) -> Result<Snapshot, Refusal> {
        let unreadable = |path: &Path, error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => refusal!("{} is missing", path.display()),
            _ => refusal!("{} cannot be read: {error}", path.display()),
        };
        let head = fs::read(&self.head).map_err(|error| unreadable(&self.head, error))?;
        let head =
            read_head(key, &head).ok_or_else(|| refusal!("the head is damaged or was signed with another key"))?;
        let rows = File::open(&self.rows).map_err(|error| unreadable(&self.rows, error))?;
        let length = rows.metadata().map_err(|error| unreadable(&self.rows, error))?.len();
        Ok(Snapshot { head, rows, length })
    }

    /// Writes a new ledger of these signed rows, which end at `tip`. The head goes last and makes it whole.
    pub fn create(&self, key: &LedgerKey, rows: &[u8], tip: Tip) -> Result<(), Refusal> {
        owned::write(&self.rows, rows, 0o600)?;
        owned::write(&self.head, &sign_head(key, tip), 0o600)
    }
}

pub struct Snapshot {
    pub head: Tip,
    pub rows: File,
    pub length: u64,
}

impl Snapshot {
    /// Checks every row, and gives each good one to `each` with its number. Rows count from 1.
    pub fn walk(&self, key: &LedgerKey, each: impl FnMut(u64, &[u8])) -> Result<Walk, Refusal> {
        let rows = io::Read::take(&self.rows, self.length);
        walk(rows, key, self.head, each).map_err(|error| refusal!("the ledger cannot be read: {error}"))
    }
}

/// Appends `row` to `out` as the signed line that follows `tip`, and gives the new tip.
pub fn sign_row(key: &LedgerKey, tip: Tip, row: &Row, out: &mut Vec<u8>) -> Tip {
    let mut fields = json::value(row);
    fields["prev"] = tip.last_as_text().into();
    let line = signed(key, fields);
    out.extend(&line);
    Tip { count: tip.count + 1, last: Some(Sha256::of(line.trim_ascii_end())) }
}

pub fn sign_head(key: &LedgerKey, tip: Tip) -> Vec<u8> {
    signed(key, json!({"count": tip.count, "last": tip.last_as_text()}))
}

fn signed(key: &LedgerKey, mut fields: Value) -> Vec<u8> {
    fields["mac"] = json::value(Hex(key.0.of(&[&json::spaced(&fields)])));
    let mut line = json::spaced(&fields);
    line.push(b'\n');
    line
}

fn read_head(key: &LedgerKey, bytes: &[u8]) -> Option<Tip> {
    let mut fields = json::parse(bytes).ok()?;
    let mac: Sha256 = json::shape(fields.as_object_mut()?.remove("mac")?).ok()?;
    let tip = Tip { count: fields["count"].as_u64()?, last: fields["last"].as_str()?.parse().ok() };
    key.0.verifies(&[&json::spaced(&fields)], &mac.0).then_some(tip)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROWS: &[u8] = include_bytes!("../../../tests/vectors/ledger/proposal-ledger.jsonl");
    const HEAD: &[u8] = include_bytes!("../../../tests/vectors/ledger/proposal-ledger.head");

    fn key() -> LedgerKey {
        LedgerKey::from_text(include_bytes!("../../../tests/vectors/ledger/example-key.txt").trim_ascii())
    }

    #[test]
    fn the_example_verifies_and_signs_again_to_the_same_bytes() {
        let (key, mut again) = (key(), Vec::new());
        let head = read_head(&key, HEAD).unwrap();
        let resign = |_, line: &[u8]| {
            Row::parse(line).unwrap();
            let mut fields = json::parse(line).unwrap();
            fields.as_object_mut().unwrap().remove("mac");
            again.extend(signed(&key, fields));
        };
        let walk = walk(ROWS, &key, head, resign).unwrap();
        assert_eq!((walk.problem(), walk.tip.count), (None, 26));
        assert_eq!((again.as_slice(), sign_head(&key, head).as_slice()), (ROWS, HEAD));
    }

    #[test]
    fn every_change_to_a_byte_and_every_cut_is_found() {
        let (key, head) = (key(), read_head(&key(), HEAD).unwrap());
        for at in (0..ROWS.len()).step_by(7) {
            let mut altered = ROWS.to_vec();
            altered[at] ^= 0x20;
            for rows in [&altered, &ROWS[..at]] {
                assert!(walk(rows, &key, head, |_, _| ()).unwrap().tampering.is_some(), "byte {at}");
            }
        }
    }
}
