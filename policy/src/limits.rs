//! Every size and time limit. `docs/limits.md` lists them for users.

use std::time::Duration;

use jiff::SignedDuration;

pub const REQUEST_BYTES: usize = 8 << 20;
pub const BRIEF_BYTES: usize = 8 << 20;
pub const FILE_BYTES: usize = 4 << 20;
pub const ENVELOPE_BYTES: usize = 2 << 20;
pub const JSON_DEPTH: usize = 64;
/// What the lists and objects of one JSON text may take in memory: about 350,000 values, or 40,000 objects.
pub const JSON_STRUCTURE_BYTES: usize = 32 << 20;
pub const PATH_BYTES: usize = 4096;
pub const NAME_BYTES: usize = 255;
/// A rationale, purpose or reason. They go into the ledger, which is never pruned.
pub const PROSE_BYTES: usize = 16 << 10;
pub const ARGV_BYTES: usize = 64 << 10;
pub const EDITS: usize = 256;
pub const OUTPUT_BYTES: usize = 256 << 10;

pub const COMMAND_SECONDS: u32 = 600;
pub const COMMAND_SECONDS_MAX: u32 = 7200;
pub const GATE_TIME: Duration = Duration::from_secs(120);

pub const DISPATCH_USES: u32 = 25;
pub const ATTEMPTS_PER_USE: u32 = 4;
pub const DISPATCH_LIFE: SignedDuration = SignedDuration::from_hours(24);
pub const STAGED_LIFE: SignedDuration = SignedDuration::from_hours(24);
pub const UNDO_LIFE: SignedDuration = SignedDuration::from_hours(30 * 24);
pub const LIVE_DISPATCHES: usize = 100_000;
pub const STAGED_CHANGES: usize = 50_000;

/// How much of a disk of `total` bytes stays free, so that the ledger can always be written.
pub fn disk_reserve(total: u64) -> u64 {
    (total / 20).min(1 << 30)
}
