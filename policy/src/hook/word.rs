//! Turns a shell word into the text that a program would get, and judges the substitutions in it on the way.

use std::borrow::Cow;

use brush_parser::ParserOptions;
use brush_parser::word::{self, WordPiece, WordPieceWithSource};

use super::Concern;
use super::shell::{Printed, Shell};
use super::syntax::{DEPTH, nesting};

/// Stands for the output of a command that is not known.
const UNKNOWN: &str = "$_";

impl Shell {
    /// Adds a word to a command. One that is a bare expansion is split at blanks, as the shell would.
    pub(super) fn fields(&mut self, raw: &str, argv: &mut Vec<String>) -> Result<(), Concern> {
        let text = self.word(raw)?;
        if (raw.starts_with(['$', '`']) && !raw.ends_with(['"', '\''])) || raw.ends_with("[@]}\"") || raw == "\"$@\"" {
            argv.extend(text.split_whitespace().map(str::to_owned));
        } else {
            argv.push(text);
        }
        Ok(())
    }

    /// The word without its quoting. A variable whose value is not known stays as it was written.
    pub(super) fn word(&mut self, raw: &str) -> Printed {
        if !raw.contains(['\'', '"', '\\', '$', '`']) {
            return Ok(raw.to_owned());
        }
        let pieces = word::parse(&prepared(raw)?, &ParserOptions::default()).or(Err(Concern::UNPARSED))?;
        self.pieces(raw, &pieces)
    }

    /// Like [`Self::word`] where quotes are plain text: in a here-document, arithmetic or `${…}`.
    pub(super) fn document(&mut self, raw: &str) -> Printed {
        if !raw.contains(['$', '`']) {
            return Ok(raw.to_owned());
        }
        let pieces = word::parse_heredoc(&prepared(raw)?, &ParserOptions::default()).or(Err(Concern::UNPARSED))?;
        self.deeper(|shell| shell.pieces(raw, &pieces))
    }

    /// The text is cut from `raw`, because the parser saw a copy with blanks in it.
    fn pieces(&mut self, raw: &str, pieces: &[WordPieceWithSource]) -> Printed {
        let mut text = String::new();
        for WordPieceWithSource { piece, start_index, end_index } in pieces {
            let source = &raw[*start_index..*end_index];
            let inside = |opening: usize| &source[opening..source.len() - 1];
            text += &*match piece {
                WordPiece::Text(_) | WordPiece::TildeExpansion(_) => Cow::from(source),
                WordPiece::EscapeSequence(_) => source[1..].into(),
                WordPiece::SingleQuotedText(_) => inside(1).into(),
                WordPiece::AnsiCQuotedText(_) => unescaped(inside(2)).into(),
                WordPiece::DoubleQuotedSequence(inner) | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    self.pieces(raw, inner)?.into()
                }
                WordPiece::CommandSubstitution(_) => self.substitution(inside(2))?.into(),
                WordPiece::BackquotedCommandSubstitution(script) => self.substitution(script)?.into(),
                WordPiece::ArithmeticExpression(_) => self.document(inside(2)).map(|_| UNKNOWN)?.into(),
                WordPiece::ParameterExpansion(_) if source.starts_with("${") => self.braced(source)?.into(),
                WordPiece::ParameterExpansion(_) => self.variables.get(&source[1..]).map_or(source, |it| it).into(),
            };
        }
        Ok(text)
    }

    fn substitution(&mut self, script: &str) -> Printed {
        let printed = self.script(script, "")?;
        Ok(if printed.is_empty() { UNKNOWN } else { printed.trim_end_matches('\n') }.to_owned())
    }

    /// `${name}`, `${name[@]}` and `${name:-default}` give a value; other forms are only searched for substitutions.
    fn braced(&mut self, source: &str) -> Printed {
        let inside = &source[2..source.len() - 1];
        let (name, rest) =
            inside.split_at(inside.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(inside.len()));
        let rest = self.document(rest)?;
        Ok(match (self.variables.get(name), rest.strip_prefix(":-")) {
            (Some(value), _) if matches!(&*rest, "" | "[@]" | "[*]") => value.clone(),
            (Some(value), Some(_)) => value.clone(),
            (None, Some(default)) if !default.is_empty() && !default.contains(['"', '\'']) => default.to_owned(),
            _ => format!("${name}"),
        })
    }
}

/// The escapes of `$'…'` and `printf` that change where words and lines end.
pub(super) fn unescaped(text: &str) -> String {
    text.replace("\\n", "\n").replace("\\t", "\t").replace("\\'", "'")
}

/// The word as it is safe to parse. The word grammar knows no here-documents, and would read the quotes and brackets
/// of the commit message in `"$(cat <<'EOF' … )"` as syntax, so such bodies are blanked.
fn prepared(raw: &str) -> Result<Cow<'_, str>, Concern> {
    let mut text = Cow::from(raw);
    if raw.contains("<<") {
        let (mut blanked, mut end, mut substitutes) = (String::with_capacity(raw.len()), None, false);
        for line in raw.split_inclusive('\n') {
            match end {
                Some(tag) if line.trim() != tag => {
                    blanked.extend(line.bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' }));
                    continue;
                }
                Some(_) => end = None,
                None => {
                    substitutes |= line.contains("$(");
                    end = here_tag(line).filter(|_| substitutes);
                }
            }
            blanked.push_str(line);
        }
        if end.is_none() {
            text = blanked.into();
        }
    }
    let pairs = text.as_bytes().windows(2);
    if nesting(pairs, |pair| matches!(*pair, b"$(" | b"${"), |pair| b")}".contains(&pair[1])) > DEPTH / 2 {
        return Err(Concern::TOO_DEEP);
    }
    Ok(text)
}

/// The word that ends the here-document which this line opens.
fn here_tag(line: &str) -> Option<&str> {
    let rest = line.split_once("<<")?.1.trim_start_matches(['-', ' ', '\\', '\'', '"']);
    rest.split(|c: char| c.is_whitespace() || "'\"<>|&;()".contains(c)).next().filter(|tag| !tag.is_empty())
}
