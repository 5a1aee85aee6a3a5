//! Reads a ledger from near its end, at a cost that does not depend on its length. It does not verify.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use policy::Sha256;
use wire::ledger::Files;

const BLOCK: u64 = 1 << 16;

pub struct Tail {
    path: PathBuf,
    rows: BufReader<File>,
    /// The number of the next row.
    next: u64,
    line: Vec<u8>,
    /// Whether rows that were wanted come before the first one given.
    pub has_earlier: bool,
}

impl Tail {
    /// Starts at the first of the last `count` rows that are `wanted`, or at the first row of all.
    pub fn open(files: &Files, count: Option<usize>, wanted: impl Fn(&[u8]) -> bool) -> io::Result<Self> {
        // Read before the rows, so that the row it names is among them.
        let head = std::fs::read(&files.head).ok().and_then(|head| policy::json::parse(&head).ok()).unwrap_or_default();
        let mut rows = File::open(&files.rows)?;
        let (mut start, mut next, mut has_earlier) = (0, 1, false);
        if let Some(count) = count {
            let last = head["last"].as_str().and_then(|hash| hash.parse::<Sha256>().ok());
            // How many rows were passed on the way to the head's row and to the start.
            let (mut passed, mut to_head, mut to_start, mut found) = (0, None, None, 0);
            backwards(&rows, |offset, line| {
                if to_start.is_none() && wanted(line) {
                    found += 1;
                    if found > count {
                        (to_start, start) = (Some(passed), offset + line.len() as u64 + 1);
                    }
                }
                passed += 1;
                to_head = to_head.or_else(|| (Some(Sha256::of(line)) == last).then_some(passed));
                to_start.is_none() || to_head.is_none()
            })?;
            let total = to_head.zip(head["count"].as_u64()).map_or(passed, |(to_head, count)| count + to_head - 1);
            (next, has_earlier) = (to_start.map_or(1, |passed| total.saturating_sub(passed) + 1), to_start.is_some());
        }
        rows.seek(SeekFrom::Start(start))?;
        Ok(Self {
            path: files.rows.clone(),
            rows: BufReader::with_capacity(BLOCK as usize, rows),
            next,
            line: Vec::new(),
            has_earlier,
        })
    }

    /// The next whole row with its number. After `None`, ask again later for rows that have come since.
    pub fn next_row(&mut self) -> io::Result<Option<(u64, &[u8])>> {
        if self.line.ends_with(b"\n") {
            self.line.clear();
        }
        self.rows.read_until(b'\n', &mut self.line)?;
        if self.line.ends_with(b"\n") {
            self.next += 1;
            return Ok(Some((self.next - 1, self.line.trim_ascii_end())));
        }
        // Part of a row is read again next time, because a repair may cut it off.
        self.rows.seek(SeekFrom::Current(-(std::mem::take(&mut self.line).len() as i64)))?;
        if self
            .path
            .metadata()
            .is_ok_and(|named| self.rows.get_ref().metadata().is_ok_and(|held| held.ino() != named.ino()))
        {
            (self.rows, self.next) = (BufReader::new(File::open(&self.path)?), 1);
        }
        Ok(None)
    }
}

/// Gives whole lines with their offsets, last first, while `each` says to go on.
fn backwards(file: &File, mut each: impl FnMut(u64, &[u8]) -> bool) -> io::Result<()> {
    let (mut from, mut rest) = (file.metadata()?.len(), Vec::new());
    while from > 0 {
        let mut block = vec![0; from.min(BLOCK.max(rest.len() as u64)) as usize];
        from -= block.len() as u64;
        file.read_exact_at(&mut block, from)?;
        block.append(&mut rest);
        while let Some(end) = memchr::memrchr(b'\n', &block) {
            let start = memchr::memrchr(b'\n', &block[..end]).map(|before| before + 1);
            let Some(start) = start.or((from == 0).then_some(0)) else { break };
            if !each(from + start as u64, &block[start..end]) {
                return Ok(());
            }
            block.truncate(start);
        }
        rest = block;
    }
    Ok(())
}
