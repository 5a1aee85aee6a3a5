//! Lays out and paints the screen.

use std::collections::HashSet;

use jiff::tz::TimeZone;
use policy::{Base, text};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style as Look, Stylize};
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Block, BorderType, Clear, Padding, Paragraph, Wrap};
use wire::Sid;
use wire::diff::{self, Style};
use wire::ledger::Row;

use super::board::{Board, Item, deletes};
use super::dialog::Dialog;
use super::page::Page;
use super::screen::Screen;
use super::sheet::Sheet;
use crate::log::describe;

pub fn screen(frame: &mut Frame<'_>, screen: &mut Screen) {
    let all = frame.area();
    let (mut notice, ledger_height) =
        (notice(screen), if screen.long_ledger { all.height / 2 } else { all.height / 5 });
    let heights =
        [Length(1), Fill(1), Length(ledger_height), Length(notice.fit(all.width).min(all.height / 3)), Length(1)];
    let [top, middle, bottom, notice_area, keys_area] = Layout::vertical(heights).areas(all);
    let [left, right] = Layout::horizontal([Length((all.width / 3).min(48)), Fill(1)]).areas(middle);
    title(frame, top, screen);
    match &mut screen.sheet {
        Some(open) => {
            sheet(frame, right, open);
            if open.is_complete() && open.diffs.has_shown_all() {
                screen.read.extend(open.changes.iter().map(|entry| entry.sid));
            }
        }
        None => {
            let words = if screen.board.is_some() {
                "Nothing is staged. Changes appear here as they come."
            } else {
                "Asking the runner…"
            };
            frame.render_widget(Paragraph::new(words).wrap(Wrap { trim: true }).block(pane("")), right);
        }
    }
    list(frame, left, screen);
    ledger(frame, bottom, screen);
    notice.draw(frame, notice_area);
    if let Some(open) = &mut screen.dialog {
        dialog(frame, middle.union(bottom), bottom.height, open);
    }
    frame.render_widget(keys(screen), keys_area);
}

fn pane(title: &str) -> Block<'static> {
    let block = Block::bordered().border_type(BorderType::Rounded).border_style(Color::DarkGray);
    let title = if title.is_empty() { String::new() } else { format!(" {title} ") };
    block.title(title.fg(Color::Reset).bold()).padding(Padding::horizontal(1))
}

fn delete_count(count: usize) -> Span<'static> {
    if count == 0 { Span::default() } else { format!("{} ", text::count(count, "delete")).red().bold() }
}

fn title(frame: &mut Frame<'_>, area: Rect, screen: &Screen) {
    frame.render_widget(
        Line::from(vec![" agentteams review ".bold().reversed(), " ".into(), text::visible(&screen.project).into()]),
        area,
    );
    let Some(sets) = screen.board.as_ref().map(Board::sets) else { return };
    let changes = text::count(sets.iter().map(|set| set.entries.len()).sum(), "change");
    let totals = format!("  {changes} in {}  ", text::count(sets.len(), "set"));
    let deletes = delete_count(sets.iter().map(|set| deletes(&set.entries).len()).sum());
    frame.render_widget(Line::from(vec![totals.into(), deletes]).right_aligned(), area);
}

fn list(frame: &mut Frame<'_>, area: Rect, screen: &mut Screen) {
    let (mut block, Some(board)) = (pane("Staged"), &screen.board) else {
        return frame.render_widget(pane("Staged"), area);
    };
    let (inside, count) = (block.inner(area), board.items().len());
    let (height, cursor) = (usize::from(inside.height).max(1), screen.cursor.min(count.saturating_sub(1)));
    screen.first_line =
        screen.first_line.clamp((cursor + 1).saturating_sub(height), cursor).min(count.saturating_sub(height));
    let is_delete = |item: &Item<'_>| item.file.is_some_and(|file| file.content_sha256.is_none());
    let beyond = |arrow: &str, items: &mut dyn Iterator<Item = Item<'_>>| {
        let (lines, deletes) =
            items.fold((0, 0), |(lines, deletes), item| (lines + 1, deletes + usize::from(is_delete(&item))));
        let lines = if lines == 0 { String::new() } else { format!(" {arrow}{lines} ") };
        Line::from(vec![lines.fg(Color::Reset), delete_count(deletes)]).right_aligned()
    };
    block = block.title_top(beyond("↑", &mut board.items().take(screen.first_line)));
    block = block.title_bottom(beyond("↓", &mut board.items().skip(screen.first_line + height)));
    frame.render_widget(block, area);
    for (item, row) in board.items().skip(screen.first_line).zip(inside.rows()) {
        let is_open = screen.sheet.as_ref().is_some_and(|sheet| sheet.place == item.place());
        let [name, note] = entry(item, &screen.read, row.width.into());
        frame.render_widget(name, row);
        frame.render_widget(note.right_aligned(), row);
        if is_open {
            frame.buffer_mut().set_style(row, Look::new().fg(Color::Reset).reversed());
        }
    }
}

/// The left and right ends of a line of the list.
fn entry<'a>(item: Item<'a>, read: &HashSet<Sid>, width: usize) -> [Line<'a>; 2] {
    let (first, count) = (&item.set.entries[0], deletes(&item.set.entries).len());
    let Some(file) = item.file else {
        let note = if count > 0 {
            format!(" {}", text::count(count, "delete")).red()
        } else {
            format!(" {}", text::count(item.set.entries.len(), "file")).into()
        };
        return [Line::from(vec![first.agent.as_str().bold(), format!(" {}", first.dispatch_id).into()]), note.into()];
    };
    let kind = match (file.content_sha256, file.base_sha256, &file.moved_from) {
        (None, ..) => " D ".red(),
        (_, _, Some(_)) => " R ".cyan(),
        (_, Base::Absent, _) => " A ".green(),
        _ => " M ".yellow(),
    };
    let path = text::shorten(&file.path.to_string(), width.saturating_sub(7)).into_owned();
    let overlap = (!file.overlaps.is_empty()).then(|| "!".yellow().bold());
    [
        Line::from(vec![kind.bold(), path.into()]),
        overlap.into_iter().chain(read.contains(&file.sid).then(|| "✓".green())).collect(),
    ]
}

fn sheet(frame: &mut Frame<'_>, area: Rect, sheet: &mut Sheet) {
    let block = pane(&sheet.title);
    let inside = block.inner(area);
    let [header, diffs] =
        Layout::vertical([Length(sheet.header.fit(inside.width).min(inside.height / 2)), Fill(1)]).areas(inside);
    sheet.header.draw(frame, header);
    sheet.diffs.draw(frame, diffs);
    let rest = match (sheet.is_complete(), sheet.diffs.rows_below()) {
        (true, 0) => " end ".into(),
        (true, rows) => format!(" ↓ {} ", text::count(rows, "more line")),
        (false, _) => " ↓ more ".into(),
    };
    frame.render_widget(block.title_bottom(Line::from(rest.fg(Color::Reset)).right_aligned()), area);
}

fn ledger(frame: &mut Frame<'_>, area: Rect, screen: &Screen) {
    let (block, zone) = (pane("Ledger"), TimeZone::system());
    let line = |(number, row): &(u64, Row)| {
        let colour = match (row.is_refusal(), row.has_landed()) {
            (true, _) => Color::Red,
            (_, true) => Color::Green,
            _ => Color::Reset,
        };
        Line::from(describe(*number, row, &zone)).fg(colour)
    };
    let last = screen.ledger.iter().rev().take(block.inner(area).height.into()).rev();
    frame.render_widget(Paragraph::new(last.map(line).collect::<Text<'_>>()).block(block), area);
}

fn notice(screen: &Screen) -> Page {
    let (style, words) = match (&screen.pending, &screen.notice, &screen.trouble) {
        (Some(_), ..) => (Style::Hunk, "Waiting for the runner, which repeats every check…"),
        (_, Some(Ok(words)), _) => (Style::Added, words.as_str()),
        (_, Some(Err(fault)), _) | (_, _, Some(fault)) => (Style::Removed, fault.0.as_str()),
        _ => return Page::default(),
    };
    Page::new(words.lines().map(|line| diff::Line::new(style, format!(" {line}"))).collect())
}

/// It takes the ledger's place, and covers the diff only if it needs more room.
fn dialog(frame: &mut Frame<'_>, within: Rect, least: u16, dialog: &mut Dialog) {
    let (block, width) = (pane(&dialog.title).border_style(Color::Yellow), within.width);
    let reason = dialog.reason().map(|typed| format!("Reason, for the agent: {}", text::visible(typed)));
    let prompt_height = u16::from(reason.is_some());
    let height = dialog.page.fit(width.saturating_sub(4)).saturating_add(2 + prompt_height).max(least);
    let [_, area] = Layout::vertical([Fill(1), Length(height)]).areas(within);
    let [page, prompt] = Layout::vertical([Fill(1), Length(prompt_height)]).areas(block.inner(area));
    frame.render_widget(Clear, area);
    dialog.page.draw(frame, page);
    let rest = Some(dialog.page.rows_below()).filter(|&rows| rows > 0);
    let rest = rest.map(|rows| format!(" ↓ {} ", text::count(rows, "more line"))).unwrap_or_default();
    frame.render_widget(block.title_bottom(Line::from(rest).right_aligned()), area);
    if let Some(line) = reason.map(Line::from) {
        let end = line.width().min(prompt.width.into()) as u16;
        // Aligned to the right, a line that is too long loses its start and not what is being typed.
        frame.render_widget(line.right_aligned(), Rect { width: end, ..prompt });
        frame.set_cursor_position((prompt.x + end, prompt.y));
    }
}

fn keys(screen: &Screen) -> Line<'static> {
    let mut keys = Vec::new();
    match &screen.dialog {
        Some(dialog) => keys.extend(dialog.hint()),
        None => {
            let on_sheet = [("↑↓", "select"), ("Space", "scroll"), ("a", "approve"), ("r", "reject")];
            keys.extend(screen.sheet.iter().flat_map(|_| on_sheet));
            keys.extend((!screen.landed.is_empty()).then_some(("u", "undo")));
            keys.extend([("?", "keys"), ("q", "quit")]);
        }
    }
    keys.into_iter().flat_map(|(key, what)| [format!(" {key} ").cyan().bold(), format!("{what} ").into()]).collect()
}
