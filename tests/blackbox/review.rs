//! The review screen in a real terminal.

use serde_json::json;

use crate::support::{Terminal, World, assert_has, binary, text, wait_until};

/// Runs `test` on the screen. A shell takes over when it closes.
fn review(world: &World, size: (u16, u16), test: impl FnOnce(&Terminal)) {
    let ctl = binary("agentteams-ctl");
    let argv = ["sh", "-c", r#""$0" review; echo "ended with $?"; exec sh"#, ctl.to_str().unwrap()];
    Terminal::open(world, size, &argv).as_ref().map(test);
}

/// Presses a key that opens a question about the diff on screen.
fn ask(terminal: &Terminal, key: &str, question: &str) -> String {
    terminal.keys(&[key]);
    terminal.wait_for(question)
}

fn approve(terminal: &Terminal, changes: &str) {
    ask(terminal, "a", &format!("Approve {changes} by coder?"));
    terminal.keys(&["y"]);
}

fn stage_delete(world: &World, nonce: &str, path: &str) {
    world.write(path, "doomed\n");
    world.send_as("coder", json!({"kind": "stage-proposal", "artifact": world.proposal(nonce, path, None)})).ok();
}

#[test]
fn a_set_appears_with_its_evidence_and_is_approved_and_undone() {
    let mut brief = World::usual_brief();
    brief["proposal_gates"] = json!({"syntax": {"argv": ["true"], "glob": "*.rs"}});
    brief["agent_policies"]["coder"]["commands"] = json!([{"prefix": ["false"]}]);
    let world = World::serving(&brief);
    world.write("src/a.rs", "same\nold\n");
    review(&world, (120, 40), |terminal| {
        terminal.wait_for("Nothing is staged");
        let nonce = world.dispatch("coder");
        world.stage(&nonce, "src/a.rs", "same\nnew\n").ok();
        terminal.wait_for("+new");
        world.mcp("coder").ok("run_command", json!({"dispatch": nonce, "argv": ["false"], "purpose": "test"}));
        let screen = terminal.wait_for("last command: `false` gave exit 1");
        for part in ["coder", "rationale: a test", "gates passed: syntax", "-old", "stage-proposal"] {
            assert_has(&screen, part);
        }
        let coloured = terminal.tmux(&["capture-pane", "-p", "-e"]);
        assert!(coloured.contains("2m+new") && coloured.contains("1m-old"), "{coloured}");

        approve(terminal, "1 change");
        terminal.wait_for("Landed 1 change");
        assert_eq!(world.read("src/a.rs"), "same\nnew\n");
        terminal.wait_for("apply-staged");
        ask(terminal, "u", "Undo?");
        ask(terminal, "y", "Undid 1 change");
        assert_eq!(world.read("src/a.rs"), "same\nold\n");
        ask(terminal, "q", "ended with 0");
        assert_eq!(terminal.tmux(&["display", "-p", "#{alternate_on}"]), "0\n");
    });
}

#[test]
fn one_file_is_approved_and_another_rejected_with_a_reason() {
    let world = World::usual();
    let nonce = world.dispatch("coder");
    for name in ["a", "b", "c"] {
        world.stage(&nonce, &format!("src/{name}"), &format!("text of {name}\n")).ok();
    }
    review(&world, (80, 24), |terminal| {
        terminal.wait_for("+text of a");
        terminal.keys(&["j", "j", "j"]);
        terminal.wait_for("+text of c");
        approve(terminal, "1 change");
        terminal.wait_for("Landed 1 change");
        terminal.wait_for("+text of b");
        ask(terminal, "r", "Reject 1 change");
        terminal.keys(&["any query!", "BSpace", "Enter"]);
        terminal.wait_for("Rejected 1 change");
        let rejected = world.rows("reject-staged").remove(0);
        assert_eq!([text(&rejected, "path"), text(&rejected, "reason")], ["src/b", "any query"]);
        assert_eq!(["a", "b", "c"].map(|name| world.path("src").join(name).exists()), [false, false, true]);
    });
}

#[test]
fn an_update_never_changes_what_a_key_approves() {
    let world = World::usual();
    let nonce = world.dispatch("coder");
    world.stage(&nonce, "src/a", "shown\n").ok();
    review(&world, (120, 30), |terminal| {
        terminal.wait_for("+shown");
        world.stage(&nonce, "src/a", "swapped\n").ok();
        assert_has(terminal.wait_for("has changed since you opened it"), "+shown");
        approve(terminal, "1 change");
        terminal.wait_for("the agent has written since");
        assert!(!world.path("src/a").exists());

        ask(terminal, "Enter", "+swapped");
        ask(terminal, "a", "Approve 1 change");
        world.stage(&nonce, "src/late", "late\n").ok();
        terminal.wait_for("2 changes in 1 set");
        ask(terminal, "y", "Landed 1 change");
        assert!(world.read("src/a") == "swapped\n" && !world.path("src/late").exists());

        // A set that another hand settles is not replaced under the operator's fingers.
        terminal.wait_for("+late");
        let late = text(&world.staged()[0], "sid");
        world.stage(&world.dispatch("coder"), "src/other", "other\n").ok();
        world.ctl(&["staged", "reject", &late]).ok();
        terminal.wait_for("no longer staged");
        approve(terminal, "1 change");
        terminal.wait_for("it was settled");
        assert!(!world.path("src/other").exists());
    });
}

#[test]
fn keys_typed_ahead_or_pasted_approve_nothing() {
    let world = World::usual();
    for name in ["a", "b"] {
        world.stage(&world.dispatch("coder"), &format!("src/{name}"), &format!("text of {name}\n")).ok();
    }
    review(&world, (100, 30), |terminal| {
        terminal.wait_for("+text of a");
        terminal.tmux(&["set-buffer", "today", ";", "paste-buffer", "-p"]);
        // With the runner held, the next diff cannot be on screen.
        world.signal(rustix::process::Signal::STOP);
        terminal.keys(&["Tab", "a"]);
        terminal.wait_for("before the diff was on screen");
        terminal.keys(&["y"]);
        world.signal(rustix::process::Signal::CONT);
        terminal.wait_for("+text of b");
        assert_eq!(world.staged().len(), 2);
    });
}

#[test]
fn no_delete_is_hidden_by_a_cut_off() {
    let world = World::usual();
    let nonce = world.dispatch("coder");
    let sent: Vec<_> = (0..200).map(|number| world.stage(&nonce, &format!("src/a{number:03}"), "x\n")).collect();
    sent.iter().for_each(|sent| drop(sent.ok()));
    (0..30).for_each(|number| stage_delete(&world, &nonce, &format!("src/z{number:02}")));
    review(&world, (80, 24), |terminal| {
        let screen = terminal.wait_for("delete src/z00");
        assert_has(&screen, "230 changes in 1 set  30 deletes");
        ask(terminal, "G", "+++ b/src/a199");
        assert!(!ask(terminal, "a", "read on to the end").contains("delete src/z29"));
        terminal.keys(&["y"]);
        assert_has(ask(terminal, "Space", "y yes"), "delete src/z29");
        assert_eq!(world.staged().len(), 230);
        ask(terminal, "y", "Landed 230 changes");
        assert!(!world.path("src/z29").exists());
    });
}

#[test]
fn agents_text_stays_text_and_long_lines_wrap() {
    let world = World::usual();
    let content = format!("\x1b[2Jé\u{202e}\tx\n{}hidden()\n", "漢 ".repeat(50));
    let mut artifact = world.proposal(&world.dispatch("coder"), "src/a", Some(&content));
    artifact["rationale"] = "fine\n+forged\x1b[8m".into();
    world.send_as("coder", json!({"kind": "stage-proposal", "artifact": artifact})).ok();
    review(&world, (100, 30), |terminal| {
        let screen = terminal.wait_for("hidden()");
        assert_has(&screen, r"+\u{1b}[2Jé\u{202e}    x");
        assert_has(&screen, r"fine\n+forged\u{1b}[8m");
        for (columns, rows) in [("1", "1"), ("9", "4"), ("100", "30")] {
            terminal.tmux(&["resize-window", "-x", columns, "-y", rows]);
            terminal.keys(&["l"]);
        }
        ask(terminal, "?", "undo the last approval");
    });
}

#[test]
fn a_stale_change_is_refused_then_merged() {
    let world = World::usual();
    world.write("src/a", "1\n2\n3\n4\n5\n");
    world.stage(&world.dispatch("coder"), "src/a", "one\n2\n3\n4\n5\n").ok();
    world.write("src/a", "1\n2\n3\n4\nfive\n");
    review(&world, (120, 30), |terminal| {
        terminal.wait_for("+one");
        approve(terminal, "1 change");
        terminal.wait_for("stale base");
        ask(terminal, "m", "Merged 1 change");
        terminal.wait_for("has changed since you opened it");
        ask(terminal, "Enter", &text(&world.staged()[0], "sid"));
        approve(terminal, "1 change");
        wait_until("the merged file", || world.read("src/a") == "one\n2\n3\n4\nfive\n");
    });
}

#[test]
fn it_needs_a_terminal_and_outlasts_the_runner() {
    let mut world = World::usual();
    world.ctl(&["review"]).refused("staged list");
    world.stage(&world.dispatch("coder"), "src/a", "waiting\n").ok();
    world.stop();
    let ctl = binary("agentteams-ctl");
    let Some(terminal) = Terminal::open(&world, (100, 30), &[ctl.to_str().unwrap(), "review"]) else { return };
    terminal.wait_for("no runner is serving");
    world.start();
    terminal.wait_for("+waiting");
}
