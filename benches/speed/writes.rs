//! The write path through each interface, against a plain file server that records and syncs nothing.

use std::fs::File;
use std::io::Write;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::measure::*;
use crate::support::*;

pub fn content(run: usize, bytes: usize) -> String {
    let mut text =
        format!("    let value_{run} = compute(\"a line of some source file\", {run});\n").repeat(bytes / 50 + 1);
    text.truncate(bytes);
    text
}

/// Stages a new version of one of a few new files.
pub fn write(mcp: &mut Mcp, nonce: &str, run: usize, bytes: usize) -> Value {
    let path = format!("src/file{}.rs", run % 16);
    mcp.ok("write_file", json!({"dispatch": nonce, "path": path, "content": content(run, bytes), "base_sha256": "absent", "rationale": "Add it"}))
}

fn file_server(world: &World) -> Option<Mcp> {
    let program = npm_program("@modelcontextprotocol/server-filesystem", "mcp-server-filesystem")?;
    std::fs::create_dir(world.outside("peer")).unwrap();
    Some(Mcp::start(Command::new(program).arg(world.outside("peer")).stderr(std::process::Stdio::null())))
}

fn synced_append(file: &mut File) {
    file.write_all(&[b'x'; 600]).and_then(|()| file.sync_data()).unwrap();
}

pub fn staged() {
    let world = World::usual();
    let (nonce, mut mcp, mut log) =
        (world.dispatch("coder"), world.mcp("coder"), File::create(world.outside("log")).unwrap());
    let Some(mut peer) = file_server(&world) else { return };
    for (size, bytes, runs) in [("4 KiB", 4096, 2000), ("1 MiB", 1 << 20, 40)] {
        let mut theirs = |run| {
            let arguments =
                json!({"path": world.outside(&format!("peer/file{}.rs", run % 16)), "content": content(run, bytes)});
            peer.call("write_file", arguments).unwrap();
        };
        let [ours, theirs, sync] = race(
            runs,
            [&mut |run| _ = write(&mut mcp, &nonce, run, bytes), &mut theirs, &mut |_| synced_append(&mut log)],
        );
        let work = format!("staged {size} write, MCP");
        row(&work, ours.median(), "server-filesystem write_file", theirs.median(), Some(0.5));
        if bytes == 4096 {
            row(&work, ours.median(), "the same plus one sync", theirs.median() + sync.median(), Some(1.0));
            row(&work, ours.median(), "one synced append on this disk", sync.median(), None);
            row("the same, 99th percentile", ours.p99(), "its median", ours.median(), Some(5.0));
        }
    }
    let [raw, through_mcp] = race(
        500,
        [&mut |run| _ = world.stage(&nonce, "src/raw.rs", &content(run, 4096)).ok(), &mut |run| {
            _ = write(&mut mcp, &nonce, run, 4096)
        }],
    );
    row("staged 4 KiB write, raw queue with a polling client", raw.median(), "through MCP", through_mcp.median(), None);
}

pub fn landed() {
    let mut brief = World::usual_brief();
    brief["agent_policies"]["trusted"] = json!({"write_scopes": ["src/direct.rs"], "max_uses": 1000});
    brief["mcp_grants"]["trusted"] = json!({"tools": ["write_file"], "approval": "direct"});
    let world = World::serving(&brief);
    world.write("src/direct.rs", "");
    world.ctl(&["grant", "trusted", "--max-writes", "500", "--yes"]).ok();
    let [coder, trusted, producer] = ["coder", "trusted", "producer"].map(|agent| world.dispatch(agent));
    let (mut staging, mut landing, mut base) = (world.mcp("coder"), world.mcp("trusted"), json!(sha256("")));
    let mut direct = |run| {
        let arguments = json!({"dispatch": trusted, "path": "src/direct.rs", "content": content(run, 4096), "base_sha256": base, "rationale": "r"});
        let mut result = landing.ok("write_file", arguments);
        assert_eq!(result["written"], true);
        base = result["new_sha256"].take();
    };
    let mut durable_replace = |run| {
        let mut file = File::create(world.outside("new")).unwrap();
        file.write_all(content(run, 4096).as_bytes()).and_then(|()| file.sync_all()).unwrap();
        std::fs::rename(world.outside("new"), world.outside("old"))
            .and_then(|()| File::open(world.outside(""))?.sync_all())
            .unwrap();
    };
    let [direct, staged, syncs] =
        race(400, [&mut direct, &mut |run| _ = write(&mut staging, &coder, run, 4096), &mut durable_replace]);
    row(
        "direct 4 KiB write, MCP",
        direct.median(),
        "staged, plus a file's and a directory's sync",
        staged.median() + syncs.median(),
        Some(1.0),
    );

    let ctl =
        |args: &[&str]| finish(world.command(binary("agentteams-ctl")).args(args).stderr(std::process::Stdio::null()));
    let mut apply = |run| {
        world.write(
            world.outside("a.json"),
            world.proposal(&producer, "src/applied.rs", Some(&content(run, 4096))).to_string(),
        );
        ctl(&["apply", world.outside("a.json").to_str().unwrap()]);
    };
    let [apply, dispatch, nothing] = race(
        200,
        [&mut apply, &mut |_| ctl(&["dispatch", "coder"]), &mut |_| finish(&mut world.command("/usr/bin/true"))],
    );
    row("agentteams-ctl apply, 4 KiB", apply.median(), "/usr/bin/true", nothing.median(), None);
    row("agentteams-ctl dispatch", dispatch.median(), "/usr/bin/true", nothing.median(), None);
}

/// The processor time that has been idle since boot, and all of it.
fn processor_ticks() -> (f64, f64) {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    let ticks: Vec<f64> = stat.split_whitespace().skip(1).take(8).map(|it| it.parse().unwrap()).collect();
    (ticks[3] + ticks[4], ticks.iter().sum())
}

pub fn concurrent() {
    let world = World::usual();
    let per_write = |agents: usize, writes: usize| -> Duration {
        let mut team: Vec<_> = (0..agents).map(|_| (world.dispatch("coder"), world.mcp("coder"))).collect();
        let work = |(nonce, mcp): &mut (String, Mcp)| (0..writes).for_each(|run| _ = write(mcp, nonce, run, 4096));
        let before = processor_ticks();
        let all =
            time(|| std::thread::scope(|scope| team.iter_mut().for_each(|agent| _ = scope.spawn(|| work(agent)))));
        let after = processor_ticks();
        println!(
            "  {agents} at once keep the processors {:.0}% busy",
            100.0 - 100.0 * (after.0 - before.0) / (after.1 - before.1)
        );
        all / (agents * writes) as u32
    };
    let (one, many) = (per_write(1, 2000), per_write(32, 200));
    row("32 agents at once, for each write", many, "one agent", one, Some(0.25));
}

pub fn start() {
    let world = World::usual();
    let mut started = Vec::new();
    let mut to_tool_list = |_| {
        let mut mcp = world.mcp("coder");
        assert!(mcp.request("tools/list", json!({}))["result"]["tools"].is_array());
        started.push(mcp);
    };
    let [ours, nothing] = race(100, [&mut to_tool_list, &mut |_| finish(&mut world.command("/usr/bin/true"))]);
    row("MCP server, start to tool list", ours.median(), "/usr/bin/true", nothing.median(), Some(5.0));
    let nonce = world.dispatch("coder");
    (0..20).for_each(|run| _ = write(&mut started[0], &nonce, run, 4096));
    bounded("idle runner, resident", memory(world.runner_pid(), "VmRSS"), "MiB", 9.0);
    bounded("idle MCP server, resident", memory(started[0].child.id(), "VmRSS"), "MiB", 8.0);
}
