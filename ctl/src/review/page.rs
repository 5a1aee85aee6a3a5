//! Text that scrolls. Long lines wrap, so nothing lies beyond the right edge.

use ratatui::Frame;
use ratatui::buffer::CellWidth;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Rect;
use ratatui::style::Style as Look;
use ratatui::text::{Line as Row, Span, Text};
use wire::diff::{Line, Style};

#[derive(Default)]
pub struct Page {
    lines: Vec<Line>,
    /// The first `wrapped` lines, at `width`.
    rows: Vec<Line>,
    wrapped: usize,
    width: u16,
    height: usize,
    /// Past the last row, it stays at the end while lines are added.
    top: usize,
    /// How many rows from the first on have been drawn, with none skipped.
    shown: usize,
}

impl Page {
    pub fn new(lines: Vec<Line>) -> Self {
        Self { lines, ..Self::default() }
    }

    pub fn extend(&mut self, lines: impl IntoIterator<Item = Line>) {
        self.lines.extend(lines);
    }

    /// How many rows it takes at this width.
    pub fn fit(&mut self, width: u16) -> u16 {
        if width != self.width {
            (self.width, self.wrapped, self.shown, self.rows) = (width, 0, 0, Vec::new());
        }
        self.lines[self.wrapped..].iter().for_each(|line| wrap(line, width, &mut self.rows));
        self.wrapped = self.lines.len();
        self.rows.len().try_into().unwrap_or(u16::MAX)
    }

    fn first_row(&self) -> usize {
        self.top.min(self.rows.len().saturating_sub(self.height))
    }

    /// How many rows lay below the last drawing.
    pub fn rows_below(&self) -> usize {
        self.rows.len().saturating_sub(self.first_row() + self.height)
    }

    pub fn is_at_end(&self) -> bool {
        self.height > 0 && self.rows_below() == 0
    }

    pub fn has_shown_all(&self) -> bool {
        self.shown == self.rows.len()
    }

    pub fn is_near_end(&self) -> bool {
        self.rows_below() < 3 * self.height
    }

    /// Other keys do nothing.
    pub fn scroll(&mut self, key: KeyCode) {
        let (top, page) = (self.first_row(), self.height.saturating_sub(1).max(1));
        self.top = match key {
            KeyCode::Char('J' | 'j') | KeyCode::Down => top + 1,
            KeyCode::Char('K' | 'k') | KeyCode::Up => top.saturating_sub(1),
            KeyCode::Char(' ') | KeyCode::PageDown => top + page,
            KeyCode::Char('b') | KeyCode::PageUp => top.saturating_sub(page),
            KeyCode::Char('g') | KeyCode::Home => 0,
            KeyCode::Char('G') | KeyCode::End => usize::MAX,
            _ => self.top,
        };
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>, area: Rect) {
        self.fit(area.width);
        self.height = area.height.into();
        if self.first_row() <= self.shown {
            self.shown = self.shown.max(self.rows.len() - self.rows_below());
        }
        let rows = self.rows[self.first_row()..].iter().take(self.height);
        frame.render_widget(rows.map(|row| Row::styled(&row.text, look(row.style))).collect::<Text<'_>>(), area);
    }
}

fn look(style: Style) -> Look {
    match style {
        Style::Title => Look::new().bold(),
        Style::Note => Look::new().italic(),
        Style::Hunk => Look::new().cyan(),
        Style::Added => Look::new().green(),
        Style::Removed => Look::new().red(),
        Style::Plain => Look::new(),
    }
}

/// Later rows are marked, so that none can pass for a line of its own. Prose breaks between words.
fn wrap(line: &Line, width: u16, rows: &mut Vec<Line>) {
    const MARK: &str = "↳ ";
    let (whole, is_prose) =
        (Span::raw(line.text.replace('\t', "    ")), matches!(line.style, Style::Title | Style::Note));
    let (mut row, mut used) = (String::new(), 0);
    for grapheme in whole.styled_graphemes(Look::new()) {
        let cells = grapheme.symbol.cell_width();
        if used + cells > width {
            let space = row.rfind(' ').filter(|&at| is_prose && at > row.len() / 2);
            let next = format!("{MARK}{}", row.split_off(space.map_or(row.len(), |at| at + 1)));
            used = next.cell_width();
            rows.push(Line { style: line.style, text: std::mem::replace(&mut row, next) });
        }
        row += grapheme.symbol;
        used += cells;
    }
    rows.push(Line { style: line.style, text: row });
}
