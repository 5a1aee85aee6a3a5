//! What is on the screen, and what keys and news do to it.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use policy::{Refusal, text};
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use serde_json::Value;
use wire::ledger::Row;
use wire::request::Selection;
use wire::staged::Entry;
use wire::{Request, Sid};

use super::board::Board;
use super::dialog::{Dialog, Reply};
use super::feed::{Feed, LEDGER_ROWS, News};
use super::sheet::Sheet;

pub struct Screen {
    pub project: String,
    /// `None` until the runner has answered.
    pub board: Option<Board>,
    /// Why the board is not being kept up to date.
    pub trouble: Option<Refusal>,
    /// The line of the board where the sheet is, or was last.
    pub cursor: usize,
    pub first_line: usize,
    pub sheet: Option<Sheet>,
    pub dialog: Option<Dialog>,
    /// The changes whose whole diff has been on screen.
    pub read: HashSet<Sid>,
    pub ledger: VecDeque<(u64, Row)>,
    pub long_ledger: bool,
    /// How the last key went.
    pub notice: Option<Result<String, Refusal>>,
    /// The changes about which the runner has been asked and has not answered.
    pub pending: Option<Arc<[Entry]>>,
    /// The rows of the last approval.
    pub landed: Vec<u64>,
    pub is_closed: bool,
    feed: Feed,
}

impl Screen {
    pub fn new(project: String, feed: Feed) -> Self {
        Self {
            project,
            board: None,
            trouble: None,
            cursor: 0,
            first_line: 0,
            sheet: None,
            dialog: None,
            read: HashSet::new(),
            ledger: VecDeque::new(),
            long_ledger: false,
            notice: None,
            pending: None,
            landed: Vec::new(),
            is_closed: false,
            feed,
        }
    }

    pub fn after_drawing(&mut self, began: Instant) {
        let Some(sheet) = &mut self.sheet else { return };
        if let Some(batch) = sheet.drawn(began) {
            self.feed.fetch(batch);
        }
    }

    pub fn hear(&mut self, news: News) {
        match news {
            News::Input(Event::Key(key), at) => self.press(key, at),
            News::Input(Event::Paste(text), _) => self.dialog.iter_mut().for_each(|dialog| dialog.paste(&text)),
            News::Input(..) => {}
            News::TerminalLost => self.is_closed = true,
            News::Rows(rows) => {
                self.ledger.extend(rows);
                self.ledger.drain(..self.ledger.len().saturating_sub(LEDGER_ROWS));
            }
            News::Board(Ok(board)) => self.update(board),
            News::Board(Err(fault)) => self.trouble = Some(fault),
            News::Diffs(batch, lines) => {
                if let Some(sheet) = &mut self.sheet {
                    sheet.receive(batch, lines);
                }
            }
            News::Answer(request, answer) => {
                let changes = self.pending.take().unwrap_or_default();
                self.notice = Some(answer.map(|result| self.conclude(&request, &changes, &result)));
            }
        }
    }

    /// An open sheet stays as it is.
    fn update(&mut self, board: Board) {
        self.trouble = None;
        let board = self.board.insert(board);
        let Some(sheet) = &mut self.sheet else { return self.open(self.cursor) };
        sheet.compare(board);
        self.cursor = board.find(&sheet.place).map_or(self.cursor, |(line, _)| line);
    }

    fn open(&mut self, line: usize) {
        let Some(board) = &self.board else { return };
        self.cursor = line.min(board.items().len().saturating_sub(1));
        self.sheet = board.items().nth(self.cursor).map(Sheet::open);
    }

    fn press(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent, at: Instant) {
        if modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) {
            self.is_closed |= code == KeyCode::Char('c');
            return;
        }
        self.notice = None;
        if let Some(dialog) = self.dialog.take() {
            return match dialog.press(code) {
                Reply::Pending(dialog) => self.dialog = Some(dialog),
                Reply::Cancelled => {}
                Reply::Agreed(request) => self.send(request),
            };
        }
        let cursor = self.cursor;
        let (previous_set, next_set) = self.board.as_ref().map_or((0, 0), |board| board.sets_around(cursor));
        match code {
            KeyCode::Char('q') => self.is_closed = true,
            KeyCode::Char('?') => self.dialog = Some(Dialog::help()),
            KeyCode::Char('l') => self.long_ledger ^= true,
            // Until the answer comes, the sheet stays on what it is about.
            _ if self.pending.is_some() => {}
            KeyCode::Enter => self.open(cursor),
            KeyCode::Down | KeyCode::Char('j') => self.open(cursor + 1),
            KeyCode::Up | KeyCode::Char('k') => self.open(cursor.saturating_sub(1)),
            KeyCode::Right | KeyCode::Tab => self.open(next_set),
            KeyCode::Left | KeyCode::BackTab => self.open(previous_set),
            KeyCode::Char('u') if !self.landed.is_empty() => self.dialog = Some(Dialog::undo(self.landed.clone())),
            _ => self.press_on_sheet(code, at),
        }
    }

    fn press_on_sheet(&mut self, key: KeyCode, at: Instant) {
        let Some(sheet) = &mut self.sheet else { return };
        match key {
            KeyCode::Char('a' | 'r' | 'm') if sheet.shown.is_none_or(|shown| at < shown) => {
                self.notice =
                    Some(Err(policy::refusal!("That key came before the diff was on screen; press it again.")));
            }
            KeyCode::Char('a') => {
                let was_read = sheet.changes.iter().all(|entry| self.read.contains(&entry.sid));
                self.dialog = Some(Dialog::approve(sheet, was_read));
            }
            KeyCode::Char('r') => self.dialog = Some(Dialog::reject(sheet)),
            KeyCode::Char('m') => {
                let select = Selection::Names(sheet.sids());
                self.send(Request::RebaseSet { select });
            }
            _ => sheet.diffs.scroll(key),
        }
    }

    fn send(&mut self, request: Request) {
        self.pending = Some(self.sheet.as_ref().map(|sheet| sheet.changes.clone()).unwrap_or_default());
        self.feed.ask(request);
    }

    /// Moves on after a request that succeeded, and says what it did.
    fn conclude(&mut self, request: &Request, changes: &[Entry], result: &Value) -> String {
        let done = result["changes"].as_array().map_or(std::slice::from_ref(result), Vec::as_slice);
        let count = text::count(done.len(), "change");
        let words = match request {
            Request::ApplySet { .. } => {
                self.landed = done.iter().filter_map(|change| change["row"].as_u64()).collect();
                let advice = result["next"].as_array().into_iter().flatten().filter_map(Value::as_str);
                advice.fold(format!("Landed {count}."), |words, advice| format!("{words} {advice}"))
            }
            Request::RejectSet { .. } => format!("Rejected {count}."),
            Request::Undo { .. } => {
                self.landed.clear();
                return format!("Undid {count}.");
            }
            _ if done.is_empty() => return "There is nothing to merge: the files have not changed.".into(),
            _ => return format!("Merged {count} with what has landed since."),
        };
        self.board = self.board.as_ref().map(|board| board.without(changes));
        self.open(self.cursor);
        words
    }
}
