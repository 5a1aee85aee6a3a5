//! Checks a chain of rows, in constant memory and on several cores.

use std::io::{self, Read};
use std::sync::{LazyLock, Mutex};
use std::thread::Builder;

use memchr::memmem::Finder;
use policy::Sha256;

use crate::LedgerKey;

const BLOCK: usize = 1000 << 10;
/// Fewer rows than this are not worth a thread.
const ROWS_FOR_A_THREAD: usize = 200;
/// How many rows a thread takes at a time.
const SHARE: usize = 32;

static MAC: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(br#""mac": ""#));
static PREV: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(br#""prev": ""#));

/// The end of a chain: how many rows it has, and the hash of the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tip {
    pub count: u64,
    pub last: Option<Sha256>,
}

impl Tip {
    pub(super) fn last_as_text(self) -> String {
        self.last.map(|hash| hash.to_string()).unwrap_or_default()
    }
}

/// What a walk found.
#[derive(Debug, Default)]
pub struct Walk {
    /// The last row that is good and ends a group.
    pub tip: Tip,
    /// Where that row ends in the file.
    pub length: u64,
    /// Damage up to the head's row, which no crash can cause.
    pub tampering: Option<String>,
    /// Damage after it, as a crash leaves.
    pub torn: Option<String>,
}

impl Walk {
    pub fn problem(&self) -> Option<&String> {
        self.tampering.as_ref().or(self.torn.as_ref())
    }
}

/// A row whose signature holds.
#[derive(Clone, Copy)]
struct Signed {
    hash: Sha256,
    prev: Option<Sha256>,
}

/// Checks `rows` against `head`, giving each good row to `each` with its number.
pub fn walk(mut rows: impl Read, key: &LedgerKey, head: Tip, mut each: impl FnMut(u64, &[u8])) -> io::Result<Walk> {
    let (mut found, mut tip, mut length) = (Walk::default(), Tip::default(), 0);
    let (mut block, mut following) = (Vec::new(), Vec::new());
    let mut read_on = |block: &mut Vec<u8>| rows.by_ref().take(BLOCK as u64).read_to_end(block);
    let mut fresh = read_on(&mut block)?;
    let damage = 'file: loop {
        if fresh == 0 {
            let cut_short = !block.is_empty() || found.tip != tip || tip.count < head.count;
            break cut_short.then_some("is missing or cut short");
        }
        let mut start = 0;
        let line = |end: usize| &block[std::mem::replace(&mut start, end + 1)..end];
        let lines: Vec<_> = memchr::memchr_iter(b'\n', &block).map(line).collect();
        following.clear();
        following.extend(&block[start..]);
        let (verdicts, read) = check_all(key, &lines, || read_on(&mut following));
        fresh = read?;
        for (line, signed) in lines.iter().zip(verdicts) {
            let Some(Signed { hash, prev }) = signed else {
                break 'file Some("was altered or signed with another key");
            };
            let next = Tip { count: tip.count + 1, last: Some(hash) };
            if prev != tip.last {
                break 'file Some("does not follow the row before it");
            }
            if next.count == head.count && next != head {
                break 'file Some("is not the row that the head names");
            }
            (tip, length) = (next, length + line.len() as u64 + 1);
            each(tip.count, line);
            if tip.count <= head.count || super::Row::parse(line).is_none_or(|row| !row.more) {
                (found.tip, found.length) = (tip, length);
            }
        }
        std::mem::swap(&mut block, &mut following);
    };
    let problem = damage.map(|what| format!("row {} {what} (the head counts {})", tip.count + 1, head.count));
    *(if tip.count < head.count { &mut found.tampering } else { &mut found.torn }) = problem;
    Ok(found)
}

/// Checks lines on all cores. This thread first does `meanwhile`, and then its part of what is left.
fn check_all<T>(key: &LedgerKey, lines: &[&[u8]], meanwhile: impl FnOnce() -> T) -> (Vec<Option<Signed>>, T) {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    let mut verdicts = vec![None; lines.len()];
    let shares = Mutex::new(lines.chunks(SHARE).zip(verdicts.chunks_mut(SHARE)));
    let next = || shares.lock().ok()?.next();
    let work = || {
        for (lines, verdicts) in std::iter::from_fn(next) {
            lines.iter().zip(verdicts).for_each(|(line, verdict)| *verdict = check(key, line));
        }
    };
    let done = std::thread::scope(|scope| {
        // Without a helper this thread does it all.
        (1..lines.len() / ROWS_FOR_A_THREAD)
            .take_while(|n| n < &CORES)
            .for_each(|_| _ = Builder::new().spawn_scoped(scope, work));
        let done = meanwhile();
        work();
        done
    });
    (verdicts, done)
}

/// A row is already in its signed form, so the signed bytes are the line without its `mac` entry. Quotes in
/// strings are escaped, so a match can only be a key; one in a nested object fails and the next is tried.
fn check(key: &LedgerKey, line: &[u8]) -> Option<Signed> {
    let after_mac = MAC.find_iter(line).find_map(|at| {
        let (digits, rest) = line[at + MAC.needle().len()..].split_first_chunk::<64>()?;
        let rest = rest.strip_prefix(b"\", ")?;
        key.0.verifies(&[&line[..at], rest], &lower_hex(digits)?.0).then_some(rest)
    })?;
    let prev = &after_mac[PREV.find(after_mac)? + PREV.needle().len()..];
    let prev = if prev.starts_with(b"\"") { None } else { Some(lower_hex(prev.first_chunk()?)?) };
    Some(Signed { hash: Sha256::of(line), prev })
}

/// Without a branch for each digit: those are mispredicted so often that they would cost as much as the hashing.
fn lower_hex(digits: &[u8; 64]) -> Option<Sha256> {
    let legal =
        digits.iter().fold(true, |legal, &it| legal & ((it.wrapping_sub(b'0') < 10) | (it.wrapping_sub(b'a') < 6)));
    let nibble = |digit: u8| (digit & 0xf) + 9 * (digit >> 6);
    legal.then(|| policy::Hex(std::array::from_fn(|at| nibble(digits[2 * at]) << 4 | nibble(digits[2 * at + 1]))))
}
