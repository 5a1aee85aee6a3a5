//! Colour for terminals.

use std::io::{self, IsTerminal, Write};

use wire::diff::{Line, Style};

pub fn print(lines: &[Line], out: impl Write + IsTerminal) -> io::Result<()> {
    let colour = out.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut out = io::BufWriter::new(out);
    for Line { style, text } in lines {
        let code = match style {
            Style::Title => "1",
            Style::Note => "2",
            Style::Hunk => "36",
            Style::Added => "32",
            Style::Removed => "31",
            Style::Plain => "",
        };
        if colour && !code.is_empty() { writeln!(out, "\x1b[{code}m{text}\x1b[0m")? } else { writeln!(out, "{text}")? }
    }
    out.flush()
}
