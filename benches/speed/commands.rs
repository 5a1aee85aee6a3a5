//! Confined commands, from the MCP request to its result.

use std::process::Command;
use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::measure::{Samples, bounded, finish, memory, npm_program, race, row, time};
use crate::support::{Mcp, World, brief_running, wait_until, with_rust};

/// An agent takes far longer than this between two commands.
const THINKING: Duration = Duration::from_millis(25);
const BUBBLEWRAP: [&str; 9] = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--unshare-all", "true"];

struct Agent {
    mcp: Mcp,
    nonce: String,
}

impl Agent {
    fn new(world: &World) -> Self {
        Self { mcp: world.mcp("coder"), nonce: world.dispatch("coder") }
    }

    fn run(&mut self, argv: &[&str]) {
        let result = self.mcp.ok("run_command", json!({"dispatch": self.nonce, "argv": argv, "purpose": "timing"}));
        assert_eq!(result["exit"], 0, "{result}");
    }
}

pub fn run() {
    overhead();
    side_by_side();
    warm_tests();
    long_output();
}

/// Medians of rivals that take turns, with a pause before each run.
fn with_pauses<const N: usize>(runs: usize, mut rivals: [&mut dyn FnMut(); N]) -> [Duration; N] {
    let mut times = [const { Vec::new() }; N];
    for _ in 0..runs {
        for (rival, times) in rivals.iter_mut().zip(&mut times) {
            thread::sleep(THINKING);
            times.push(time(rival));
        }
    }
    times.map(|times| Samples::from_iter(times).median())
}

fn overhead() {
    let (small, mut large) = (World::serving(&brief_running(&["true"])), World::new());
    (0..200_000).for_each(|number| large.write(format!("src/{}/{}/{number}.rs", number % 100, number % 10_000), ""));
    large.write(".env", "");
    large.git(&["init", "-q"]);
    large.git(&["add", "src"]);
    large.enrol(&brief_running(&["true"]));
    large.start();
    finish(&mut Command::new("sync"));
    let (mut agent, mut in_large) = (Agent::new(&small), Agent::new(&large));
    let bubblewrap = || finish(small.command("bwrap").args(BUBBLEWRAP));
    let [ours, large, theirs] =
        with_pauses(100, [&mut || agent.run(&["true"]), &mut || in_large.run(&["true"]), &mut || bubblewrap()]);
    row("confined `true`", ours, "bare bubblewrap", theirs, Some(0.5));
    row("confined `true` among 200,000 files", large, "the same in an empty project", ours, Some(1.2));
    let [rushed, theirs] = race(200, [&mut |_| agent.run(&["true"]), &mut |_| bubblewrap()]);
    row("confined `true`, with no pause between", rushed.median(), "bare bubblewrap", theirs.median(), Some(1.0));
    if let Some(codex) = npm_program("@openai/codex", "codex") {
        let mut codex = || finish(small.command(&codex).args(["sandbox", "--", "true"]));
        let [ours, theirs] = with_pauses(30, [&mut || agent.run(&["true"]), &mut codex]);
        row("confined `true`", ours, "codex sandbox", theirs, Some(0.1));
    }
}

fn side_by_side() {
    let world = World::serving(&brief_running(&["sleep"]));
    let mut agents: Vec<_> = (0..8).map(|_| Agent::new(&world)).collect();
    let all =
        time(|| thread::scope(|scope| agents.iter_mut().for_each(|it| drop(scope.spawn(|| it.run(&["sleep", "1"]))))));
    bounded("eight one-second commands from eight dispatches", all.as_secs_f64(), "s", 1.3);

    let idle = World::usual();
    world.shell().send(&["sleep", "600"], json!({}));
    wait_until("the long command", || world.rows("run-request-start").len() == 9);
    let [mut during, mut without] = [&world, &idle].map(|world| {
        let Agent { mut mcp, nonce } = Agent::new(world);
        move |run: usize| {
            let (path, content) = (format!("src/{run}"), "x".repeat(4096));
            let write = json!({"dispatch": nonce, "path": path, "content": content, "base_sha256": "absent", "rationale": "timing"});
            mcp.ok("write_file", write);
        }
    });
    let [during, without] = race(400, [&mut during, &mut without]);
    row("staged write during a long command", during.median(), "the same without one", without.median(), Some(1.1));
}

fn warm_tests() {
    with_rust(|| {
        let mut world = World::new();
        world.install_rust();
        world.write("Cargo.toml", "[package]\nname = 'app'\nversion = '1.0.0'\nedition = '2021'\n");
        world.write("src/lib.rs", "/// ```\n/// app::it();\n/// ```\npub fn it() {}\n#[test] fn test() { it() }");
        world.write("src/test_it.py", "def test_it():\n    assert 1 + 1 == 2\n");
        world.enrol(&brief_running(&["cargo", "python3"]));
        world.start();
        let mut agent = Agent::new(&world);
        for (name, argv) in
            [("cargo test", &["cargo", "test", "-q"][..]), ("pytest", &["python3", "-m", "pytest", "-q"])]
        {
            let mut unconfined = |_| drop(world.run(argv).ok());
            unconfined(0);
            let [ours, theirs] = race(20, [&mut |_| agent.run(argv), &mut unconfined]);
            row(&format!("warm {name}"), ours.median(), "unconfined", theirs.median(), Some(1.1));
        }
    });
}

fn long_output() {
    let world = World::serving(&brief_running(&[]));
    let (mut agent, before) = (Agent::new(&world), memory(world.runner_pid(), "VmRSS"));
    agent.run(&["env", "sh", "-c", "yes | head -c 500000000"]);
    bounded("the runner's growth under 500 MB of output", memory(world.runner_pid(), "VmHWM") - before, "MiB", 16.0);
}
