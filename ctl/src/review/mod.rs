//! `review`: the staged changes on a full screen, kept up to date.
//!
//! The list follows the runner, but the open [`sheet::Sheet`] is a copy that only the operator's keys replace, and every
//! decision names its sids. So nothing that an agent does can change what a key approves.

mod board;
mod dialog;
mod draw;
mod feed;
mod page;
mod screen;
mod sheet;

use std::io::{IsTerminal, stdin, stdout};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use ratatui::crossterm::execute;
use signal_hook::consts::{SIGINT, SIGTERM};
use wire::Places;

use self::feed::{Feed, News};
use self::screen::Screen;
use crate::Outcome;
use crate::context::Context;

pub fn run(context: &Context) -> Outcome {
    ensure!(
        stdin().is_terminal() && stdout().is_terminal() && !context.json,
        "review needs a terminal; scripts can use `agentteams-ctl staged list`, `show`, `approve` and `reject`"
    );
    let places = Places::from_env()?;
    let root = context.enrolment(&places)?.root;
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    let (feed, news) = Feed::start(&places, &root)?;
    let name = root.strip_prefix(&places.home).map_or(root.clone(), |below| std::path::Path::new("~").join(below));
    let mut terminal = ratatui::try_init()?;
    // Without this, pasted text would act as keys.
    let outcome = execute!(stdout(), EnableBracketedPaste).map_err(Into::into).and_then(|()| {
        feed.listen_to_keys();
        show(&mut terminal, Screen::new(name.display().to_string(), feed), &news, &stop)
    });
    ratatui::restore();
    execute!(stdout(), DisableBracketedPaste)?;
    outcome.map(|()| ExitCode::SUCCESS)
}

fn show(terminal: &mut DefaultTerminal, mut screen: Screen, news: &Receiver<News>, stop: &AtomicBool) -> Result<()> {
    while !screen.is_closed && !stop.load(Ordering::Relaxed) {
        let began = Instant::now();
        terminal.draw(|frame| draw::screen(frame, &mut screen))?;
        screen.after_drawing(began);
        let first = news.recv_timeout(Duration::from_millis(500));
        for news in first.into_iter().chain(news.try_iter()) {
            screen.hear(news);
            // A question is drawn before the next key can answer it.
            if screen.dialog.is_some() {
                break;
            }
        }
    }
    Ok(())
}
