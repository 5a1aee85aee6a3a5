//! Fetches the staged changes that a dispatch sees. Only the runner can read its store.

use std::sync::{Mutex, PoisonError};

use policy::{Refusal, RelPath, refuse};
use wire::client::Queue;
use wire::diff::{self, Contents};
use wire::staged::{Blob, Entry, Listing};
use wire::{Nonce, Request};

use crate::read::{REPLY_BYTES, Staged, View};

/// Keeps the content that the last call needed, so that a call fetches only what has changed.
#[derive(Default)]
pub struct Viewer(Mutex<Contents>);

fn list(queue: &Queue, nonce: &Nonce) -> Result<Listing, Refusal> {
    queue.list(|after| Request::ListView { dispatch: nonce.clone(), after })
}

impl Viewer {
    fn fetch(&self, queue: &Queue, nonce: &Nonce, mut blobs: Vec<Blob>) -> Result<Contents, Refusal> {
        let mut cache = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut contents: Contents =
            blobs.iter().filter_map(|blob| Some((blob.0, cache.get(&blob.0)?.clone()))).collect();
        blobs.retain(|blob| !contents.contains_key(&blob.0));
        contents.extend(queue.contents(Some(nonce), &blobs)?);
        cache.clone_from(&contents);
        Ok(contents)
    }

    pub fn view(&self, queue: &Queue, nonce: &Nonce) -> Result<View, Refusal> {
        let entries = list(queue, nonce)?.staged;
        let contents = self.fetch(queue, nonce, entries.iter().filter_map(Entry::after).collect())?;
        let staged = |entry: &Entry| {
            Some(Staged { content: contents.get(&entry.content_sha256?)?.clone(), executable: entry.execute_bit() })
        };
        Ok(View(entries.iter().map(|entry| (entry.path.clone(), staged(entry))).collect()))
    }

    /// The diff of all changes in view, or of the one at `path`, from byte `offset` on.
    pub fn diff(&self, queue: &Queue, nonce: &Nonce, path: Option<RelPath>, offset: usize) -> Result<String, Refusal> {
        let Listing { staged, sets, .. } = list(queue, nonce)?;
        let contents = self.fetch(queue, nonce, diff::blobs(&staged))?;
        let chosen: Vec<_> =
            staged.iter().filter(|entry| path.as_ref().is_none_or(|path| *path == entry.path)).collect();
        if let (Some(path), []) = (&path, chosen.as_slice()) {
            refuse!("{path} has no staged change; leave path out to see those that there are");
        }
        let reason = sets.into_iter().filter_map(|set| set.rework_reason).map(|why| format!("Rejected because: {why}"));
        let lines = chosen.into_iter().flat_map(|entry| diff::render(entry, &staged, &contents)).map(|line| line.text);
        let whole = reason.chain(lines).collect::<Vec<_>>().join("\n");
        let rest = &whole[whole.floor_char_boundary(offset)..];
        let page = &rest[..rest.floor_char_boundary(REPLY_BYTES)];
        Ok(match page.len() {
            0 => "Nothing is staged.".into(),
            length if length < rest.len() => {
                format!("{page}\n[cut; call again with offset {}]", whole.len() - rest.len() + length)
            }
            _ => page.into(),
        })
    }
}
