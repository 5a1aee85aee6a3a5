//! A hook event, or else a shell command. Nothing on later lines may hide a destructive first line.
#![no_main]

use std::sync::LazyLock;

use policy::Brief;
use policy::brief::EXAMPLE;
use policy::hook::{self, Event, Harness};

static BRIEF: LazyLock<Brief> = LazyLock::new(|| Brief::parse(EXAMPLE.as_bytes()).unwrap());

libfuzzer_sys::fuzz_target!(init: allow_panics_of_the_parser(), |text: &str| check(text));

/// The hook turns those into a question.
fn allow_panics_of_the_parser() {
    let abort = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.location().is_some_and(|at| at.file().contains("brush-parser")) {
            abort(panic);
        }
    }));
}

fn check(text: &str) {
    let Ok(event) = serde_json::from_str::<Event>(text) else { return check_command(text) };
    for harness in [Harness::Claude, Harness::Codex] {
        let passes = hook::gate(&event, harness, &BRIEF, |_| false).is_ok();
        assert!(passes || hook::needs_policy(&event), "the hook would skip a gate that refuses");
    }
    if let Ok(Some(command)) = event.command() {
        check_command(&command);
    }
}

/// The hook gives other commands a time limit, because the parser can backtrack on them for hours. These have none.
fn check_command(command: &str) {
    if hook::is_shallow(command) {
        hook::judge(command).map(|concern| concern.to_string());
        assert!(hook::judge(&format!("git push --force\n{command}")).is_some());
    }
}
