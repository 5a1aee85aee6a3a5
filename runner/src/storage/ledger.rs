//! Opens, repairs and appends to one project's ledger.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use policy::{Refusal, Sha256, refusal};
use wire::ledger::{self, DAMAGED, Files, Row, Snapshot, Tip, action};
use wire::{LedgerKey, owned};

use super::Stamp;

/// What this process knows of a ledger, so that an older copy of both files is not taken for it.
#[derive(Clone, Copy, Default)]
pub struct Witness {
    first: Option<Sha256>,
    tip: Tip,
}

/// A row with its place in the chain.
pub struct Written {
    pub tip: Tip,
    pub row: Row,
}

pub struct Ledger {
    key: LedgerKey,
    files: Files,
    rows: File,
    head: File,
    /// Both files as we left them.
    stamps: [Stamp; 2],
    head_synced: bool,
    durable: Witness,
    /// Appended rows that are not synced yet, signed and as values.
    lines: Vec<u8>,
    waiting: Vec<Written>,
}

fn damaged(problem: impl std::fmt::Display) -> Refusal {
    refusal!(
        "{DAMAGED}: {problem}. Nothing more is signed over it; the operator can put the files back, \
         or keep them as evidence and start a new chain with `agentteams-ctl recover`"
    )
}

impl Ledger {
    /// Verifies the ledger while `replay` folds its rows into a value. What a crash left after the head's row is set
    /// aside first, and the second result says so. `start` gets the file's last bytes, which are not verified yet.
    pub fn open<T>(
        files: Files,
        key: &LedgerKey,
        witness: Witness,
        start: impl Fn(&[u8]) -> T,
        replay: impl Fn(&mut T, u64, &[u8]),
    ) -> Result<(Self, T, Option<String>), Refusal> {
        let failed =
            |error: io::Error| refusal!("the ledger cannot be opened: {error}; check the disk and its free space");
        let mut repair = None;
        loop {
            let stamps = [&files.rows, &files.head].map(|path| Stamp::at(path));
            let snapshot = files.snapshot(key).map_err(damaged)?;
            let mut folded = start(&last_bytes(&snapshot).map_err(failed)?);
            let (mut first, mut known) = (None, witness.tip.count == 0);
            let mut beyond_head = Vec::new();
            let walk = snapshot.walk(key, |number, line| {
                if number == 1 {
                    first = Some(Sha256::of(line));
                    known |= first != witness.first && Row::action_of(line) == action::RECOVER.as_bytes();
                }
                known |= number == witness.tip.count && Some(Sha256::of(line)) == witness.tip.last;
                if number > snapshot.head.count {
                    beyond_head.extend(line.iter().chain(b"\n"));
                }
                replay(&mut folded, number, line);
            })?;
            if let Some(problem) = walk.tampering {
                return Err(damaged(problem));
            }
            if !known {
                return Err(damaged(format_args!("row {}, which this runner wrote, is gone", witness.tip.count)));
            }
            let open = |path| File::options().write(true).open(path).map_err(failed);
            let (rows, head) = (open(&files.rows)?, open(&files.head)?);
            if let Some(problem) = walk.torn {
                let kept = set_aside(&files, &snapshot, walk.length)?;
                rows.set_len(walk.length).and_then(|()| rows.sync_data()).map_err(failed)?;
                repair = Some(format!("{problem}, as after a crash; the bytes are kept in {kept}"));
                // The fold has seen rows that are now cut off.
                continue;
            }
            let [Some(of_rows), Some(of_head)] = stamps else { continue };
            let (durable, stamps) = (Witness { first, tip: walk.tip }, [of_rows, of_head]);
            let (lines, waiting) = Default::default();
            let mut ledger =
                Self { key: key.clone(), files, rows, head, stamps, head_synced: true, durable, lines, waiting };
            if walk.tip != snapshot.head {
                // Written again, because a sync passes over pages whose earlier sync failed.
                ledger.rows.write_all_at(&beyond_head, walk.length - beyond_head.len() as u64).map_err(failed)?;
                ledger.rows.sync_data().and_then(|()| ledger.write_head()).map_err(failed)?;
                ledger.stamps[0] = ledger.rows.metadata().map_err(failed)?.into();
            }
            owned::remove_unfinished(&ledger.files.head);
            return Ok((ledger, folded, repair));
        }
    }

    /// Whether only we have written the files since they were verified.
    pub fn is_untouched(&self) -> bool {
        [&self.files.rows, &self.files.head].map(|path| Stamp::at(path)) == self.stamps.map(Some)
    }

    pub fn witness(&self) -> Witness {
        self.durable
    }

    fn tip(&self) -> Tip {
        self.waiting.last().map_or(self.durable.tip, |last| last.tip)
    }

    pub fn count(&self) -> u64 {
        self.tip().count
    }

    pub fn bytes(&self) -> u64 {
        self.stamps[0].size
    }

    pub fn has_waiting_rows(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// After a failed commit: whether the file was cut back, so that its rows cannot turn up later.
    pub fn has_no_uncommitted_bytes(&self) -> bool {
        self.rows.metadata().is_ok_and(|file| file.len() <= self.bytes())
    }

    /// The rows that have been committed, to be read on another thread.
    pub fn snapshot(&self) -> Result<Snapshot, Refusal> {
        self.files.snapshot(&self.key)
    }

    /// Adds a row, which is not durable before [`Self::commit`].
    pub fn append(&mut self, row: Row) {
        let tip = ledger::sign_row(&self.key, self.tip(), &row, &mut self.lines);
        self.waiting.push(Written { tip, row });
    }

    /// Makes the appended rows durable with one sync, and gives them. After an error the ledger must be opened again.
    pub fn commit(&mut self) -> io::Result<Vec<Written>> {
        if self.waiting.is_empty() {
            return Ok(Vec::new());
        }
        if !self.is_untouched() {
            return Err(io::Error::other("another program changed it"));
        }
        let (lines, length) = (std::mem::take(&mut self.lines), self.bytes());
        if let Err(error) = self.rows.write_all_at(&lines, length).and_then(|()| self.rows.sync_data()) {
            // After a failed sync the page cache may show rows that the disk lacks.
            let _ = self.rows.set_len(length).and_then(|()| self.rows.sync_data());
            return Err(error);
        }
        self.durable = Witness { first: self.durable.first.or(self.waiting[0].tip.last), tip: self.tip() };
        // Should the head fail, the rows still stand; the stale stamp then has the ledger opened again.
        if let Ok(now) = self.rows.metadata()
            && self.write_head().is_ok()
        {
            self.stamps[0] = now.into();
        }
        self.stamps[0].size = length + lines.len() as u64;
        Ok(std::mem::take(&mut self.waiting))
    }

    /// The head may lag behind its rows, so it needs no sync of its own. It must never be torn: a write within one
    /// sector is whole, but a change of length is not.
    fn write_head(&mut self) -> io::Result<()> {
        let head = ledger::sign_head(&self.key, self.durable.tip);
        if head.len() as u64 == self.stamps[1].size {
            self.head.write_all_at(&head, 0)?;
            self.head_synced = false;
        } else {
            owned::write(&self.files.head, &head, 0o600).map_err(io::Error::other)?;
            self.head = File::options().write(true).open(&self.files.head)?;
        }
        self.stamps[1] = self.head.metadata()?.into();
        Ok(())
    }

    /// Narrows the window in which rows could be cut off unnoticed after a power loss.
    pub fn sync_head(&mut self) {
        self.head_synced = self.head_synced || self.head.sync_data().is_ok();
    }
}

fn last_bytes(snapshot: &Snapshot) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; snapshot.length.min(1 << 17) as usize];
    let from = snapshot.length - bytes.len() as u64;
    snapshot.rows.read_exact_at(&mut bytes, from).map(|()| bytes)
}

fn set_aside(files: &Files, snapshot: &Snapshot, from: u64) -> Result<String, Refusal> {
    let (mut rows, mut tail) = (&snapshot.rows, Vec::new());
    let read = rows.seek(SeekFrom::Start(from)).and_then(|_| rows.read_to_end(&mut tail));
    read.map_err(|error| refusal!("the ledger cannot be read: {error}"))?;
    let name = format!("torn-{from}-{}", Sha256::of(&tail).short());
    owned::write(&files.rows.with_file_name(&name), &tail, 0o600).map(|()| name)
}
