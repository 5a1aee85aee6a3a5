//! Parses shell text, and keeps from the parser what would make it recurse or backtrack without end.

use brush_parser::ast::CompoundList;
use brush_parser::{ParserOptions, Token};

use super::Concern;

/// How far shells, wrappers, substitutions and brackets may nest.
pub(super) const DEPTH: usize = 16;
/// Prose and inline code can hold unmatched brackets, so the bound on the raw text is loose.
const RAW_DEPTH: usize = 1000;

/// Whether the command is too short and flat to strain the parser.
pub fn is_shallow(command: &str) -> bool {
    let openings = command.bytes().filter(|byte| b"({[)".contains(byte)).count();
    command.len() <= 1024 && openings <= 6 && !command.contains("<<") && !command.contains("eval")
}

/// The greatest number of openings that are not yet closed.
pub(super) fn nesting<T>(items: impl Iterator<Item = T>, opens: fn(&T) -> bool, closes: fn(&T) -> bool) -> usize {
    let depths = items.scan(0, |depth: &mut usize, item| {
        *depth = (*depth + usize::from(opens(&item))).saturating_sub(closes(&item).into());
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

pub(super) fn parse(text: &str) -> Result<Vec<CompoundList>, Concern> {
    if nesting(text.bytes(), |byte| b"({".contains(byte), |byte| b")}".contains(byte)) > RAW_DEPTH {
        return Err(Concern::TOO_DEEP);
    }
    let options = ParserOptions::default();
    // Without the line feed, a backslash at the very end would be an error.
    let read = brush_parser::uncached_tokenize_str(&format!("{text}\n"), &options.tokenizer_options())
        .or(Err(Concern::UNPARSED))?;
    // The grammar lacks `select`, which has the shape of `for`, and reads the middle of `for ((;;))` as one operator.
    let mut tokens: Vec<Token> = Vec::with_capacity(read.len());
    let mut in_header = false;
    for token in read {
        let last = tokens.last();
        in_header = (in_header && token.to_str() != "do")
            || (token.to_str() == "(" && last.is_some_and(|last| last.to_str() == "for"));
        match token {
            Token::Word(word, at) if word == "select" && !matches!(last, Some(Token::Word(..))) => {
                tokens.push(Token::Word("for".into(), at));
            }
            Token::Operator(both, at) if in_header && both == ";;" => {
                tokens.extend([at.clone(), at].map(|at| Token::Operator(";".into(), at)));
            }
            token => tokens.push(token),
        }
    }
    let words = tokens.iter().map(Token::to_str);
    if nesting(words, |word| matches!(*word, "(" | "case"), |word| matches!(*word, ")" | "esac")) > DEPTH {
        return Err(Concern::TOO_DEEP);
    }
    Ok(brush_parser::parse_tokens(&tokens, &options).or(Err(Concern::UNPARSED))?.complete_commands)
}
