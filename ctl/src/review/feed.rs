//! All that waits: the keyboard, the ledger and the runner. Each has a thread, so the screen never blocks.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use policy::Refusal;
use ratatui::crossterm::event::{self, Event};
use serde_json::Value;
use wire::client::Queue;
use wire::diff::Line;
use wire::ledger::{Row, action};
use wire::{Places, Request};

use super::board::Board;
use super::sheet::Batch;
use crate::log::tail::Tail;
use crate::log::{files, readable};

pub const LEDGER_ROWS: usize = 50;
const POLL: Duration = Duration::from_millis(50);

pub enum News {
    /// With the time of its arrival.
    Input(Event, Instant),
    TerminalLost,
    Rows(Vec<(u64, Row)>),
    Board(Result<Board, Refusal>),
    Diffs(Batch, Result<Vec<Line>, Refusal>),
    Answer(Request, Result<Value, Refusal>),
}

pub struct Feed {
    queue: Queue,
    news: Sender<News>,
}

impl Feed {
    pub fn start(places: &Places, root: &Path) -> Result<(Self, Receiver<News>)> {
        let tail = Tail::open(&files(places, root), Some(LEDGER_ROWS), is_shown).context("cannot read the ledger")?;
        let (queue, (news, receiver)) = (Queue::orchestrator(root), mpsc::channel());
        let feed = Self { queue, news };
        feed.spawn(|feed| feed.watch(tail));
        Ok((feed, receiver))
    }

    pub fn listen_to_keys(&self) {
        self.spawn(|feed| {
            while let Ok(event) = event::read() {
                feed.tell(News::Input(event, Instant::now()));
            }
            feed.tell(News::TerminalLost);
        });
    }

    pub fn ask(&self, request: Request) {
        self.spawn(|feed| {
            let answer = feed.queue.ask(&request);
            feed.tell(News::Answer(request, answer));
        });
    }

    pub fn fetch(&self, batch: Batch) {
        self.spawn(|feed| {
            let lines = batch.render(&feed.queue);
            feed.tell(News::Diffs(batch, lines));
        });
    }

    fn spawn(&self, work: impl FnOnce(Self) + Send + 'static) {
        let feed = Self { queue: self.queue.clone(), news: self.news.clone() };
        thread::spawn(move || work(feed));
    }

    fn tell(&self, news: News) {
        // Nobody listens once the screen has closed.
        let _ = self.news.send(news);
    }

    /// Every change to what is staged is a row, so the runner is asked only after one.
    fn watch(&self, mut tail: Tail) {
        let mut is_current = false;
        loop {
            let (mut rows, mut pause) = (Vec::new(), POLL);
            while let Ok(Some((number, line))) = tail.next_row() {
                rows.extend(is_shown(line).then(|| (number, readable(line))));
            }
            is_current &= rows.is_empty() && self.queue.is_served();
            if !is_current {
                self.tell(News::Rows(rows));
                let start = Instant::now();
                let listing = self.queue.list(|after| Request::ListStaged { select: None, settled: None, after });
                is_current = listing.is_ok();
                self.tell(News::Board(listing.map(Board::new)));
                // Watching must leave most of the runner's time to the agents.
                pause = (start.elapsed() * 4).clamp(if is_current { POLL } else { POLL * 10 }, Duration::from_secs(1));
            }
            thread::sleep(pause);
        }
    }
}

fn is_shown(line: &[u8]) -> bool {
    Row::action_of(line) != action::WRITE_START.as_bytes()
}
