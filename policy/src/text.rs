//! Keeps agents' text as text wherever a person reads it.

use std::borrow::Cow;

use unicode_general_category::{GeneralCategory as Category, get_general_category};

/// `text` on one line, with control characters, direction overrides and other invisible characters spelt out.
pub fn visible(text: &str) -> Cow<'_, str> {
    spell_out(text, &[])
}

/// Like [`visible`], but line feeds and tabs keep their effect.
pub fn visible_lines(text: &str) -> Cow<'_, str> {
    spell_out(text, &['\n', '\t'])
}

fn spell_out<'a>(text: &'a str, keep: &[char]) -> Cow<'a, str> {
    let hidden = |c: char| !matches!(c, ' '..='~') && !keep.contains(&c) && is_invisible(c);
    if !text.contains(hidden) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len() + 16);
    for c in text.chars() {
        if hidden(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown.into()
}

fn is_invisible(c: char) -> bool {
    // Hangul fillers are letters and variation selectors are marks, but both draw nothing.
    matches!(c, '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}' | '\u{fe00}'..='\u{fe0d}' | '\u{e0100}'..='\u{e01ef}')
        || matches!(
            get_general_category(c),
            Category::Control | Category::Format | Category::LineSeparator | Category::ParagraphSeparator
        )
}

/// `text`, or its start and its end within about `bytes` bytes. In a refusal the end is the remedy.
pub fn shorten(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let (head, tail) = (text.floor_char_boundary(bytes / 2), text.ceil_char_boundary(text.len() - bytes / 2));
    format!("{}…{}", &text[..head], &text[tail..]).into()
}

/// `a, b, c`, or `none`.
pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

/// `1 file`, `2 files`.
pub fn count(number: usize, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_could_steer_a_terminal_is_spelt_out() {
        assert_eq!(visible("a\x1b[2J\n\u{202e}é\u{9b}\u{200b}"), r"a\u{1b}[2J\n\u{202e}é\u{9b}\u{200b}");
        assert_eq!(visible_lines("a\tb\r\n"), "a\tb\\r\n");
    }

    #[test]
    fn shortening_keeps_both_ends_and_whole_characters() {
        assert_eq!(shorten("aééééééz", 8), "aé…éz");
    }
}
