//! Checks a chain of rows, in constant memory and on several cores.

use std::io::{self, Read};
use std::sync::LazyLock;

use memchr::memmem::Finder;
use policy::Sha256;

use crate::LedgerKey;

const BLOCK: usize = 1 << 20;
/// Fewer rows than this are not worth a thread.
const ROWS_FOR_A_THREAD: usize = 500;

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
    let mut block = Vec::new();
    let damage = 'file: loop {
        if rows.by_ref().take(BLOCK as u64).read_to_end(&mut block)? == 0 {
            let cut_short = !block.is_empty() || found.tip != tip || tip.count < head.count;
            break cut_short.then_some("is missing or cut short");
        }
        let mut start = 0;
        let line = |end: usize| &block[std::mem::replace(&mut start, end + 1)..end];
        let lines: Vec<_> = memchr::memchr_iter(b'\n', &block).map(line).collect();
        for (line, signed) in lines.iter().zip(check_all(key, &lines)) {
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
        block.drain(..start);
    };
    let problem = damage.map(|what| format!("row {} {what} (the head counts {})", tip.count + 1, head.count));
    *(if tip.count < head.count { &mut found.tampering } else { &mut found.torn }) = problem;
    Ok(found)
}

fn check_all(key: &LedgerKey, lines: &[&[u8]]) -> Vec<Option<Signed>> {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    let mut verdicts = vec![None; lines.len()];
    let share = if lines.len() > ROWS_FOR_A_THREAD { lines.len().div_ceil(*CORES) } else { 0 }.max(ROWS_FOR_A_THREAD);
    let work = |(lines, verdicts): (&[&[u8]], &mut [Option<Signed>])| {
        lines.iter().zip(verdicts).for_each(|(line, verdict)| *verdict = check(key, line));
    };
    std::thread::scope(|scope| {
        let mut shares = lines.chunks(share).zip(verdicts.chunks_mut(share));
        let ours = shares.next();
        shares.for_each(|share| drop(scope.spawn(move || work(share))));
        ours.map(work);
    });
    verdicts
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
