//! The question before a decision. It holds the request, so what was asked is what is sent.

use policy::text;
use ratatui::crossterm::event::KeyCode;
use wire::Request;
use wire::diff::{self, Line, Style};
use wire::request::Selection;

use super::board::deletes;
use super::page::Page;
use super::sheet::Sheet;

const KEYS: &str = "\
↓ ↑   j k          the next or previous set or file
→ ←   Tab          the next or previous set
Space b            a page of the diff down or up (also PgDn, PgUp)
J K                a line down or up
g G                the start or end (also Home, End)
Enter              show the selection as it is now
a                  approve the open set or file
r                  reject it, with a reason for the agent
m                  merge it with what has landed since (rebase)
u                  undo the last approval made here
l                  a longer or shorter ledger
q                  quit";

pub struct Dialog {
    pub title: String,
    pub page: Page,
    request: Option<Request>,
}

pub enum Reply {
    Pending(Dialog),
    Cancelled,
    Agreed(Request),
}

impl Dialog {
    pub fn help() -> Self {
        let page = Page::new(KEYS.lines().map(|line| Line::new(Style::Plain, line)).collect());
        Self { title: "Keys".into(), page, request: None }
    }

    pub fn approve(sheet: &Sheet, was_read: bool) -> Self {
        let unread = (!was_read).then(|| Line::new(Style::Hunk, "▲ Part of the diff has not been on screen."));
        Self::about("Approve", sheet, unread, Request::ApplySet { names: sheet.sids(), any_branch: None })
    }

    pub fn reject(sheet: &Sheet) -> Self {
        Self::about("Reject", sheet, None, Request::RejectSet { select: Selection::Names(sheet.sids()), reason: None })
    }

    pub fn undo(rows: Vec<u64>) -> Self {
        let words = format!("This puts back {} that you last approved.", text::count(rows.len(), "file"));
        let request = Some(Request::Undo { rows: Some(rows), dispatch_id: None });
        Self { title: "Undo?".into(), page: Page::new(vec![Line::new(Style::Plain, words)]), request }
    }

    /// Names every delete, and the first few of the rest.
    fn about(verb: &str, sheet: &Sheet, warning: Option<Line>, request: Request) -> Self {
        let (deletes, others) = sheet.changes.split_at(deletes(&sheet.changes).len());
        let (named, unnamed) = others.split_at(others.len().min(5));
        let mut lines = Vec::from_iter(warning);
        lines.extend(deletes.iter().map(|entry| Line::new(Style::Removed, diff::title(entry))));
        lines.extend(named.iter().map(|entry| Line::new(Style::Plain, diff::title(entry))));
        let more = format!("and {} more, none of them a delete", unnamed.len());
        lines.extend((!unnamed.is_empty()).then(|| Line::new(Style::Note, more)));
        let title = format!("{verb} {} by {}?", text::count(sheet.changes.len(), "change"), sheet.changes[0].agent);
        Self { title, page: Page::new(lines), request: Some(request) }
    }

    /// What has been typed, if the dialog asks for a reason.
    pub fn reason(&self) -> Option<&str> {
        let Some(Request::RejectSet { reason, .. }) = &self.request else { return None };
        Some(reason.as_deref().unwrap_or_default())
    }

    pub fn hint(&self) -> &'static [(&'static str, &'static str)] {
        match self.request {
            None => &[("Esc", "close")],
            Some(Request::RejectSet { .. }) => &[("Enter", "reject"), ("Esc", "cancel")],
            Some(_) if !self.page.is_at_end() => &[("Space", "read on to the end"), ("Esc", "cancel")],
            Some(_) => &[("y", "yes"), ("n", "no")],
        }
    }

    pub fn paste(&mut self, text: &str) {
        if let Some(Request::RejectSet { reason, .. }) = &mut self.request {
            reason.get_or_insert_default().push_str(text);
        }
    }

    pub fn press(mut self, key: KeyCode) -> Reply {
        match (self.request.as_mut(), key) {
            (_, KeyCode::Esc) => return Reply::Cancelled,
            (Some(Request::RejectSet { reason, .. }), KeyCode::Backspace) => {
                *reason = reason.take().map(|mut typed| (typed.pop(), typed).1).filter(|typed| !typed.is_empty());
            }
            (Some(Request::RejectSet { .. }), KeyCode::Char(typed)) => self.paste(&typed.to_string()),
            (Some(Request::RejectSet { .. }), KeyCode::Enter) => return self.agree(),
            (Some(_), KeyCode::Char('y')) if self.page.is_at_end() => return self.agree(),
            (_, KeyCode::Char('n' | 'q' | '?')) => return Reply::Cancelled,
            _ => self.page.scroll(key),
        }
        Reply::Pending(self)
    }

    fn agree(self) -> Reply {
        self.request.map_or(Reply::Cancelled, Reply::Agreed)
    }
}
