//! What the operator waits for.

use crate::measure::{Samples, bounded, finish, race, row, time};
use crate::support::{Terminal, World, binary, session};

const STAGED: usize = 5000;
const AT_ONCE_MS: f64 = 250.0;
const BUS_NAME: &str = "dev.agentteams.Runner1";

pub fn run() {
    if session::is_inside() {
        return status();
    }
    let printed = session::rerun(&[session::USER_MANAGER], &["operator"]).unwrap_or_default();
    printed.lines().filter(|line| line.starts_with(' ')).for_each(|line| println!("{line}"));
    many_staged();
}

fn status() {
    let world = World::in_session();
    world.enrol(&World::usual_brief());
    world.start_service();
    assert_eq!(world.ctl(&["status", "--json"]).json()["bus"], true);
    let mut status = |_| finish(world.command(binary("agentteams-ctl")).arg("status"));
    let ping = ["--user", "call", BUS_NAME, "/dev/agentteams/Runner1", "org.freedesktop.DBus.Peer", "Ping"];
    let mut ping = |_| finish(world.command("busctl").args(ping));
    let [ours, start, trip] = race(200, [&mut status, &mut |_| finish(&mut world.command("/usr/bin/true")), &mut ping]);
    let floor = start.median() + trip.median();
    row("status under a user manager", ours.median(), "/usr/bin/true plus a busctl call", floor, Some(3.0));
}

fn many_staged() {
    let world = World::usual();
    let (nonce, content) = (world.dispatch("coder"), "a line of an ordinary source file\n".repeat(60));
    for batch in 0..STAGED / 250 {
        let sent: Vec<_> =
            (0..250).map(|file| world.stage(&nonce, &format!("src/{batch}/{file}.rs"), &content)).collect();
        sent.iter().for_each(|sent| drop(sent.ok()));
    }
    assert_eq!(world.staged().len(), STAGED);
    let report = |work, samples: Samples| bounded(work, samples.median().as_secs_f64() * 1000.0, "ms", AT_ONCE_MS);
    let [list] = race(20, [&mut |_| finish(world.command(binary("agentteams-ctl")).args(["staged", "list"]))]);
    report("staged list of 5,000 changes", list);

    let Some(terminal) = Terminal::open(&world, (160, 50), &["sh"]) else { return };
    let first_screen = |_| {
        let taken = time(|| {
            terminal.tmux(&[
                "new-window",
                "-c",
                world.root.to_str().unwrap(),
                binary("agentteams-ctl").to_str().unwrap(),
                "review",
            ]);
            terminal.wait_for("+a line of")
        });
        terminal.tmux(&["kill-window"]);
        taken
    };
    report("review of 5,000 changes, to the first diff in tmux", (0..20).map(first_screen).collect());
}
