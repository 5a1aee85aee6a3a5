//! The hook as a whole process, against `/usr/bin/true` started the same way.

use std::fs::File;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::measure::{race, row};
use crate::support::{World, binary};

const EVERYDAY: &str = "cd web && npm test -- --run 2>&1 | tail -n 20 && git status --short\n";

pub fn run() {
    let world = World::new();
    world.enrol(&World::usual_brief());
    let (ctl, nothing) = (binary("agentteams-ctl"), Path::new("/usr/bin/true"));
    let start = |program: &Path, event: &Path| {
        let mut command = world.command(program);
        command.args(["hook", "--profile", "confined"]).stdin(File::open(event).unwrap()).stdout(Stdio::null());
        assert!(command.status().unwrap().success());
    };
    let saved = |name: &str, event: Value| {
        world.write(world.outside(name), event.to_string());
        world.outside(name)
    };
    let bash = |command: &str| json!({"tool_name": "Bash", "tool_input": {"command": command}});

    for (work, event) in [
        ("hook: an everyday command", bash(EVERYDAY)),
        ("hook: a command that it asks about", bash("git push origin main --force")),
        ("hook: a commit with a here-document", bash("git commit -m \"$(cat <<'EOF'\nDon't rm -rf\nEOF\n)\"")),
        ("hook: a subagent's write, with the policy read", json!({"tool_name": "Write", "agent_type": "coder"})),
    ] {
        let event = saved("event", event);
        let [ours, theirs] = race(500, [&mut |_| start(&ctl, &event), &mut |_| start(nothing, &event)]);
        row(work, ours.median(), "/usr/bin/true", theirs.median(), Some(3.0));
    }

    let document =
        |lines| format!("cat > notes <<EOF\n{}EOF\n", "Set $HOME (see above) and run rm -rf.\n".repeat(lines));
    for (work, short, long) in [
        ("hook: 10,000 lines of commands", EVERYDAY.repeat(1000), EVERYDAY.repeat(10_000)),
        ("hook: a here-document of 10,000 lines", document(1000), document(10_000)),
    ] {
        let (short, long) = (saved("short", bash(&short)), saved("long", bash(&long)));
        let [long, short] = race(10, [&mut |_| start(&ctl, &long), &mut |_| start(&ctl, &short)]);
        row(work, long.median(), "1,000 lines (linear is 10x)", short.median(), Some(12.0));
    }
}
