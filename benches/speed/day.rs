//! The orchestrator's commands on a change set, against git doing the nearest thing, and what an edit costs in bytes.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::measure::*;
use crate::support::*;

fn source(top: usize, bottom: usize) -> String {
    let middle: String = (2..2000).map(|line| format!("    let value_{line} = compute(input, {line});\n")).collect();
    format!("// {top}\n{middle}// {bottom}\n")
}

pub fn run() {
    [(12, 15), (120, 5)].into_iter().for_each(|(files, rounds)| on_a_set(files, rounds));
    bytes_for_one_line();
}

fn on_a_set(files: usize, rounds: usize) {
    let world = World::usual();
    let paths: Vec<_> = (0..files).map(|file| format!("src/{file}.rs")).collect();
    let ctl = |args: &[&str]| time(|| finish(world.command(binary("agentteams-ctl")).args(args).stderr(Stdio::null())));
    let commit = || time(|| (world.git(&["add", "src"]), world.git(&["-c", "core.fsync=all", "commit", "-qm", "m"])));
    world.git(&["init", "-q"]);
    let names = [
        "dispatch --view",
        "staged show",
        "staged show --stat",
        "staged reject",
        "dispatch --from",
        "staged rebase",
        "staged approve",
        "undo --dispatch",
        "dispatch --end",
    ];
    let (mut ours, mut git) = (names.map(|_| Vec::new()), Vec::new());
    for round in 1..=rounds {
        paths.iter().for_each(|path| world.write(path, source(0, round)));
        git.push(commit());
        let first = world.dispatch("coder");
        paths.iter().for_each(|path| _ = world.stage(&first, path, &source(1, round)).ok());
        let mut times = vec![
            ctl(&["dispatch", "coder", "--view", &first]),
            ctl(&["staged", "show", "--dispatch", &first]),
            ctl(&["staged", "show", "--stat", "--dispatch", &first]),
            ctl(&["staged", "reject", "--dispatch", &first]),
            ctl(&["dispatch", "coder", "--from", &first]),
        ];
        let second = text(&world.staged()[0], "dispatch_id");
        paths.iter().for_each(|path| world.write(path, source(0, 0)));
        times.push(ctl(&["staged", "rebase", "--dispatch", &second]));
        let digest = text(&world.ctl(&["staged", "show", "--stat", "--json"]).json(), "digest");
        times.extend([
            ctl(&["staged", "approve", &digest]),
            ctl(&["undo", "--dispatch", &second]),
            ctl(&["dispatch", "--end", &second]),
        ]);
        ours.iter_mut().zip(times).for_each(|(all, time)| all.push(time));
    }
    let git = Samples::from_iter(git).median();
    for (name, times) in names.into_iter().zip(ours) {
        row(
            &format!("{name}, {files} files of 2,000 lines"),
            Samples::from_iter(times).median(),
            "git add and a synced commit of them",
            git,
            None,
        );
    }
}

fn bytes_for_one_line() {
    let world = World::usual();
    world.write("src/a.rs", source(0, 0));
    let (nonce, mut mcp, mut bytes) = (world.dispatch("coder"), world.mcp("coder"), 0);
    let mut call = |tool: &str, mut arguments: Value| {
        arguments["dispatch"] = nonce.as_str().into();
        let request = json!({"name": tool, "arguments": arguments});
        let reply = mcp.request("tools/call", request.clone());
        assert_ne!(reply["result"]["isError"], true, "{reply}");
        bytes += request.to_string().len() + reply.to_string().len();
        serde_json::from_str::<Value>(&text(&reply["result"]["content"][0], "text")).unwrap()
    };
    call("grep", json!({"pattern": r"value_1000\b"}));
    let read = call("read_file", json!({"path": "src/a.rs", "offset": 995, "limit": 10}));
    let edits = json!([{"old": "compute(input, 1000)", "new": "compute(input, 1024)"}]);
    call(
        "edit_file",
        json!({"path": "src/a.rs", "base_sha256": read["base_sha256"], "edits": edits, "rationale": "Use a power of two"}),
    );
    bounded(
        "grep, read and one-line edit, beyond the lines read",
        (bytes - text(&read, "content").len()) as f64,
        "bytes",
        2048.0,
    );
}
