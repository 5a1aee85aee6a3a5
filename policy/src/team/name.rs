//! From the names that people give agents to the slugs of the brief.

use crate::{Brief, Slug};

/// The slug for a name as people write it: `Code Reviewer — Shop` gives `code-reviewer`.
pub fn slug_of(name: &str) -> Option<Slug> {
    name.parse().ok().or_else(|| {
        let name = name.split(" — ").next()?.to_lowercase();
        let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        words.collect::<Vec<_>>().join("-").parse().ok()
    })
}

/// A file's name without its suffix.
pub(super) fn stem(path: &str) -> &str {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.rsplit_once('.').map_or(name, |(stem, _)| stem.trim_end_matches(".agent"))
}

/// `slug`, which comes from `name`, unless the name is free text and the brief knows the agent only by its file's.
pub(super) fn slug_in<'a>(brief: Option<&Brief>, name: &str, slug: &'a str, path: &'a str) -> &'a str {
    let by_file = |brief: &Brief| !brief.knows(slug) && brief.knows(stem(path));
    if brief.is_some_and(by_file) && name.parse::<Slug>().is_err() { stem(path) } else { slug }
}
