//! A ledger of a million rows, against an empty one and against hashing its file once.

use std::fs::File;
use std::io::{BufWriter, Write};

use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;

use crate::measure::*;
use crate::support::*;
use crate::writes::write;

const ROWS: usize = 1_000_000;

/// Replaces the ledger with a long past made of the rows of one real, settled task.
fn lengthen(world: &mut World) {
    let nonce = world.dispatch("coder");
    (0..4).for_each(|run| _ = write(&mut world.mcp("coder"), &nonce, run, 4096));
    world.stage(&nonce, "elsewhere", "").refused("write_scopes");
    world.approve_set(&nonce);
    std::fs::remove_dir_all(world.path("src")).unwrap();
    world.ctl(&["dispatch", "--end", &nonce]).ok();
    world.stop();
    let key =
        Hmac::<sha2::Sha256>::new_from_slice(world.read(world.config("keys/proposal-ledger.key")).trim().as_bytes())
            .unwrap();
    let sign = |before: &str, after: &str| {
        let mac = key.clone().chain_update(before).chain_update(after).finalize().into_bytes();
        format!("{before}\"mac\": \"{}\"{}{after}", hex::encode(mac), if after.is_empty() { "" } else { ", " })
    };
    let ledger = world.read(world.state("proposal-ledger.jsonl"));
    let task: Vec<_> = ledger.lines().skip(1).collect();
    let (mut file, mut prev) =
        (BufWriter::new(File::create(world.state("proposal-ledger.jsonl")).unwrap()), String::new());
    let count = ROWS.next_multiple_of(task.len());
    for (index, line) in task.iter().cycle().take(count).enumerate() {
        let (start, rest) = line.split_once("\"live_from\": ").unwrap();
        let (between, rest) = rest.trim_start_matches(char::is_numeric).split_once("\"mac\": ").unwrap();
        let (more, end) = rest[68..].split_once("\"prev\": \"").unwrap();
        let live_from = index - index % task.len() + 1;
        let line = sign(
            &format!("{start}\"live_from\": {live_from}{between}"),
            &format!("{more}\"prev\": \"{prev}{}", &end[64..]),
        );
        writeln!(file, "{line}").unwrap();
        prev = sha256(line);
    }
    file.into_inner().unwrap().sync_all().unwrap();
    let head = format!("{{\"count\": {count}, \"last\": \"{prev}\"}}");
    let mac = hex::encode(key.chain_update(head).finalize().into_bytes());
    world.write(world.state("proposal-ledger.head"), json!({"count": count, "last": prev, "mac": mac}).to_string());
}

pub fn run() {
    let (mut long, empty) = (World::usual(), World::usual());
    lengthen(&mut long);
    let file = long.state("proposal-ledger.jsonl");
    println!("  the ledger has {} MB", file.metadata().unwrap().len() / 1_000_000);
    let mut hash = |_| finish(empty.command("openssl").args(["dgst", "-sha256"]).arg(&file));
    let mut restart = |_| {
        long.kill();
        long.start();
    };
    let [start, openssl] = race(5, [&mut restart, &mut hash]);
    row("start on 1,000,000 rows", start.median(), "openssl dgst -sha256", openssl.median(), Some(2.0));
    let ctl = |world: &World, args: &[&str]| {
        finish(world.command(binary("agentteams-ctl")).args(args).stderr(std::process::Stdio::null()))
    };
    let [verify, openssl] = race(5, [&mut |_| ctl(&long, &["verify"]), &mut hash]);
    row("verify of 1,000,000 rows", verify.median(), "openssl dgst -sha256", openssl.median(), Some(2.0));

    let [mut on_long, mut on_empty] = [&long, &empty].map(|world| {
        let (nonce, mut mcp) = (world.dispatch("coder"), world.mcp("coder"));
        move |run| _ = write(&mut mcp, &nonce, run, 4096)
    });
    let [slow, quick] = race(1000, [&mut on_long, &mut on_empty]);
    row("staged 4 KiB write after 1,000,000 rows", slow.median(), "on an empty ledger", quick.median(), Some(1.2));
    let [slow, quick] = race(50, [&mut |_| ctl(&long, &["log"]), &mut |_| ctl(&empty, &["log"])]);
    row("log's last page of 1,000,000 rows", slow.median(), "of 1,000 rows", quick.median(), Some(1.2));
    let growth = memory(long.runner_pid(), "VmHWM") - memory(empty.runner_pid(), "VmHWM");
    bounded("runner's peak memory over that on an empty ledger", growth, "MiB", 4.0);
}
