//! The tables of commands. They are only ever given to the hook as text.

use serde_json::json;

use super::{Answer, bash, hook};
use crate::support::World;

/// Each command with the heading above it.
fn table(text: &str) -> Vec<(&str, String)> {
    let (mut heading, mut rows) = ("", Vec::<(&str, String)>::new());
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with("# ")) {
        if let Some(next) = line.strip_prefix("## ") {
            heading = next;
        } else if let Some(more) = line.strip_prefix('>') {
            rows.last_mut().unwrap().1.extend(["\n", more.strip_prefix(' ').unwrap_or(more)]);
        } else {
            rows.push((heading, line.to_owned()));
        }
    }
    rows
}

fn assert_all(text: &str, right: impl Fn(&str, &Answer) -> bool) {
    let (world, rows) = (World::new(), table(text));
    assert!(rows.len() >= 150);
    let answers = rows.iter().map(|(heading, command)| (heading, command, hook(&world, &[], &bash(command))));
    let wrong: Vec<_> =
        answers.filter(|(heading, _, answer)| !right(heading, answer)).map(|row| format!("{row:?}")).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn everyday_commands_pass_in_silence() {
    assert_all(include_str!("silent.txt"), |_, answer| *answer == Answer::Silent);
}

#[test]
fn harmful_commands_are_asked_about_under_their_class() {
    let names = |class: &str, reason: &str| reason.starts_with(&format!("agentteams: {class}: "));
    assert_all(
        include_str!("asked.txt"),
        |class, answer| matches!(answer, Answer::Ask(reason) if names(class, reason)),
    );
}

#[test]
fn the_question_names_the_command_at_fault_as_plain_text() {
    let answer = hook(&World::new(), &[], &bash("make && nice rm -r 'out\x1b[2J'"));
    assert_eq!(answer, Answer::Ask(r"agentteams: Files: `rm -r out\u{1b}[2J` deletes files".into()));
}

#[test]
fn on_codex_a_question_is_a_denial() {
    let world = World::new();
    hook(&world, &["--harness", "codex"], &bash("rm x")).denied("ask the operator");
    let event = json!({"turn_id": "1", "tool_name": "shell", "tool_input": {"command": ["sh", "-c", "rm 'x'"]}});
    hook(&world, &[], &event).denied("deletes files");
    let patch = json!({"tool_name": "apply_patch", "tool_input": {"command": "*** Begin Patch\n+rm x ("}});
    assert_eq!(hook(&world, &["--harness", "codex"], &patch), Answer::Silent);
}

#[test]
fn deep_nesting_is_a_question_and_no_crash_or_hang() {
    let world = World::new();
    let shapes = [
        ("$(echo ", ")"),
        ("\"$(echo ", ")\""),
        ("${a:-", "}"),
        ("( ", " )"),
        ("(", ""),
        ("{ ", "; }"),
        ("if a; then ", "; fi"),
        ("case a in a) ", " ;; esac"),
        ("env ", ""),
        ("eval ", ""),
    ];
    for (open, close) in shapes {
        for depth in [100, 3000] {
            let answer = hook(&world, &[], &bash(&format!("{}ls{}", open.repeat(depth), close.repeat(depth))));
            assert!(matches!(answer, Answer::Ask(_)), "{depth} times {open}: {answer:?}");
        }
    }
    // The word `esac` hides this nesting from the count and the parser backtracks, so the time limit ends it.
    let hidden = "case a in a) echo esac; ".repeat(60);
    assert!(matches!(hook(&world, &[], &bash(&hidden)), Answer::Ask(reason) if reason.contains("too deeply")));
}

#[test]
fn a_long_command_is_judged_to_its_end() {
    let world = World::new();
    for harmless in ["echo a && ".repeat(5000), format!("cat <<EOF\n{}EOF\n", "rm -rf ($HOME)\n".repeat(5000))] {
        assert_eq!(hook(&world, &[], &bash(&format!("{harmless}ls"))), Answer::Silent);
        assert!(
            matches!(hook(&world, &[], &bash(&format!("{harmless}rm x"))), Answer::Ask(why) if why.contains("rm x"))
        );
    }
}
