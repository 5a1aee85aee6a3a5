//! One line of progress on a terminal. A progress-bar crate would link libm, whose loading slows every hook call by a tenth.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

const REDRAW: Duration = Duration::from_millis(100);
const ERASE_LINE: &str = "\r\x1b[K";

/// The line is erased when this is dropped.
pub struct Progress {
    on_terminal: bool,
    drawn: Option<Instant>,
}

impl Progress {
    pub fn new() -> Self {
        Self { on_terminal: std::io::stderr().is_terminal(), drawn: None }
    }

    pub fn show(&mut self, words: impl FnOnce() -> String) {
        if self.on_terminal && self.drawn.is_none_or(|at| at.elapsed() > REDRAW) {
            eprint!("{ERASE_LINE}{}", words());
            self.drawn = Some(Instant::now());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.drawn.is_some() {
            eprint!("{ERASE_LINE}");
        }
    }
}
