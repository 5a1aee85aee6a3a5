//! Literal edits to a file's bytes.

use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::{Refusal, limits, refusal, refuse};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    pub old: String,
    pub new: String,
}

/// Applies `edits` in order. Each `old` must occur exactly once in the text that the earlier edits left.
pub fn apply(content: &[u8], edits: &[Edit]) -> Result<Vec<u8>, Refusal> {
    if edits.is_empty() || edits.len() > limits::EDITS {
        refuse!("edits must have 1 to {} items, each {{old, new}}", limits::EDITS);
    }
    let mut content = content.to_vec();
    for (index, edit) in edits.iter().enumerate() {
        let at = locate(&content, edit.old.as_bytes()).map_err(|fault| refusal!("edits[{index}].old {fault}"))?;
        content.splice(at..at + edit.old.len(), edit.new.bytes());
    }
    Ok(content)
}

fn locate(content: &[u8], old: &[u8]) -> Result<usize, Refusal> {
    if old.is_empty() {
        refuse!("is empty; quote the text to replace, or use write_file");
    }
    let line = |at: usize| memchr::memchr_iter(b'\n', &content[..at]).count() + 1;
    let Some(first) = memmem::find(content, old) else {
        let without_cr = |bytes: &[u8]| bytes.iter().copied().filter(|&byte| byte != b'\r').collect::<Vec<_>>();
        if memmem::find(&without_cr(content), &without_cr(old)).is_some() {
            let (file, sent) = if old.contains(&b'\r') { ("LF", "CRLF") } else { ("CRLF", "LF") };
            refuse!(
                "differs from the file only in line endings: it has {sent} where the file has {file}; match the file's"
            );
        }
        refuse!("does not occur in the file; read the file again and copy the text exactly");
    };
    // Starting one byte on also finds a second occurrence that overlaps the first.
    match memmem::find(&content[first + 1..], old) {
        None => Ok(first),
        Some(offset) => refuse!(
            "occurs more than once (lines {} and {}); add neighbouring text to make it unique",
            line(first),
            line(first + 1 + offset)
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(content: &[u8], old: &str, new: &str) -> Result<Vec<u8>, String> {
        apply(content, &[Edit { old: old.into(), new: new.into() }]).map_err(|fault| fault.0)
    }

    #[test]
    fn all_other_bytes_stay() {
        assert_eq!(edited(b"\xef\xbb\xbfa\r\nb\n\xff", "b", "$& $$").unwrap(), b"\xef\xbb\xbfa\r\n$& $$\n\xff");
    }

    #[test]
    fn a_refusal_says_why_the_text_did_not_fit() {
        assert!(edited(b"x\ny\nx", "x", "").unwrap_err().contains("lines 1 and 3"));
        assert!(edited(b"aaa", "aa", "").unwrap_err().contains("more than once"));
        assert!(edited(b"a\r\nb", "a\nb", "").unwrap_err().contains("LF where the file has CRLF"));
        assert!(edited(b"a", "b", "").unwrap_err().contains("does not occur"));
    }
}
