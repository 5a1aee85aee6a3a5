//! `read_file_hashed`, `read_file` and `stat`. Each reads the file once, so the hash is that of the text shown.

use std::io::{self, BufRead, BufReader};
use std::ops::Range;

use policy::{Base, Hex, Refusal, Sha256, limits, refuse};
use rustix::fs::FileType;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::Digest;

use super::REPLY_BYTES;
use super::tree::{Entry, Place, Tree};

const LINES: usize = 2000;
const BINARY: &str = "the file is binary or UTF-16, so only its hash is given";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OnePath {
    path: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lines {
    path: String,
    offset: Option<usize>,
    limit: Option<usize>,
}

/// What one pass over a file finds.
struct Scan {
    hash: Sha256,
    bytes: usize,
    lines: usize,
    binary: bool,
    /// The wanted lines, as far as they fit.
    kept: Vec<u8>,
    cut: bool,
}

/// Keeps up to `room` bytes of the lines in `wanted`, which counts from 0. A file of any size takes no more memory.
fn scan(tree: Tree, Entry { place, kind }: &Entry, wanted: Range<usize>, room: usize) -> Result<Scan, Refusal> {
    match kind {
        FileType::RegularFile => {}
        FileType::Directory => refuse!("{place} is a directory; use list_dir"),
        _ => refuse!("{place} is not a regular file, so it cannot be read"),
    }
    let pass = || {
        let mut content = BufReader::with_capacity(64 << 10, tree.content(place)?);
        let (mut hasher, mut kept) = (sha2::Sha256::new(), Vec::new());
        let (mut bytes, mut line, mut binary, mut cut, mut open_line) = (0, 0, false, false, false);
        while let chunk @ [.., last] = content.fill_buf()? {
            hasher.update(chunk);
            binary |= chunk.contains(&0);
            open_line = *last != b'\n';
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', chunk).map(|at| at + 1).chain(open_line.then_some(chunk.len())) {
                if wanted.contains(&line) {
                    let fits = (end - start).min(room - kept.len());
                    kept.extend_from_slice(&chunk[start..start + fits]);
                    cut |= fits < end - start;
                }
                line += usize::from(chunk[end - 1] == b'\n');
                start = end;
            }
            bytes += start;
            content.consume(start);
        }
        Ok(Scan { hash: Hex(hasher.finalize().into()), bytes, lines: line + usize::from(open_line), binary, kept, cut })
    };
    pass().map_err(|error: io::Error| place.unreadable(error))
}

/// `path` is where the file really is, which is the path that a change must name.
fn about(tree: Tree, place: &Place, base: Base) -> Value {
    let mut reply = json!({"path": place.as_str(), "exists": base != Base::Absent, "base_sha256": base});
    if tree.view.0.contains_key(place.as_str()) {
        reply["staged"] = true.into();
    }
    reply
}

/// The content is exact or null, never cut or repaired, because an agent may write it back.
pub fn whole(tree: Tree, OnePath { path }: OnePath) -> Result<Value, Refusal> {
    let place = tree.resolve(&path)?;
    let Some(kind) = tree.kind(&place)? else {
        let mut reply = about(tree, &place, Base::Absent);
        reply["content"] = Value::Null;
        return Ok(reply);
    };
    let entry = Entry { place, kind };
    let scan = scan(tree, &entry, 0..usize::MAX, limits::FILE_BYTES)?;
    let content = match String::from_utf8(scan.kept) {
        _ if scan.binary => Err(BINARY),
        _ if scan.cut => Err("the file is too large to give whole; read_file gives it in parts"),
        text => text.map_err(|_| "the file is not UTF-8, so only its hash is given; read_file shows what it can"),
    };
    let mut reply = about(tree, &entry.place, Base::File(scan.hash));
    if let Err(note) = content {
        reply["note"] = note.into();
    }
    reply["content"] = content.ok().into();
    Ok(reply)
}

pub fn lines(tree: Tree, Lines { path, offset, limit }: Lines) -> Result<Value, Refusal> {
    let entry = tree.entry(Some(&path))?;
    let skipped = offset.unwrap_or(1).saturating_sub(1);
    let limit = limit.filter(|limit| *limit > 0);
    let scan = scan(tree, &entry, skipped..skipped.saturating_add(limit.unwrap_or(LINES)), REPLY_BYTES)?;
    let mut reply = about(tree, &entry.place, Base::File(scan.hash));
    if scan.binary {
        (reply["content"], reply["note"]) = (Value::Null, BINARY.into());
        return Ok(reply);
    }
    let whole_lines = memchr::memrchr(b'\n', &scan.kept).filter(|_| scan.cut).map(|at| &scan.kept[..=at]);
    let kept = whole_lines.unwrap_or(&scan.kept);
    let content = String::from_utf8_lossy(kept);
    let last = skipped.saturating_add(content.lines().count());
    if scan.cut && whole_lines.is_none() {
        reply["note"] = format!("line {last} is too long, and only its start is shown; use grep").into();
    } else if content.as_bytes() != kept {
        reply["note"] = "the file is not UTF-8; \u{fffd} stands for the bytes that are not".into();
    }
    if scan.cut || (limit.is_none() && last < scan.lines) {
        reply["truncated"] = true.into();
    }
    if last < scan.lines {
        reply["next_offset"] = (last + 1).into();
    }
    (reply["content"], reply["total_lines"]) = (content.into(), scan.lines.into());
    Ok(reply)
}

pub fn stat(tree: Tree, OnePath { path }: OnePath) -> Result<Value, Refusal> {
    let place = tree.resolve(&path)?;
    let Some(kind) = tree.kind(&place)? else { return Ok(about(tree, &place, Base::Absent)) };
    if kind != FileType::RegularFile {
        let name = if kind == FileType::Directory { "directory" } else { "special" };
        return Ok(json!({"path": place.as_str(), "exists": true, "type": name}));
    }
    let executable = match tree.staged(&place).and_then(|staged| staged.executable) {
        Some(executable) => executable,
        None => tree.on_disk(&place)?.is_some_and(|found| found.st_mode & 0o100 != 0),
    };
    let entry = Entry { place, kind };
    let scan = scan(tree, &entry, 0..0, 0)?;
    let mut reply = about(tree, &entry.place, Base::File(scan.hash));
    (reply["type"], reply["size"], reply["executable"]) = ("file".into(), scan.bytes.into(), executable.into());
    reply["total_lines"] = (!scan.binary).then_some(scan.lines).into();
    Ok(reply)
}
