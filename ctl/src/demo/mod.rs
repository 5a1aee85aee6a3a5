//! `demo`: the whole flow on a scratch project. Every result shown comes from the real programs.

mod scene;

use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};
use wire::diff::{Line, Style};

use self::scene::Scene;
use crate::{Outcome, paint};

const FILE: &str = "src/greeting.txt";
const TEST: [&str; 3] = ["diff", "tests/expected.txt", FILE];

fn step(title: &str) -> Result<()> {
    Ok(paint::print(&[Line::new(Style::Plain, ""), Line::new(Style::Title, title)], std::io::stdout())?)
}

fn show(output: &str) -> Result<()> {
    let style = |line: &str| match line.as_bytes() {
        [b'+', b'+', ..] | [b'-', b'-', ..] | [b'$', ..] => Style::Note,
        [b'+', ..] => Style::Added,
        [b'-', ..] => Style::Removed,
        _ => Style::Plain,
    };
    let lines: Vec<_> = output.lines().map(|line| Line::new(style(line), format!("   {line}").trim_end())).collect();
    Ok(paint::print(&lines, std::io::stdout())?)
}

fn show_ctl(scene: &Scene, arguments: &[&str]) -> Result<String> {
    let output = scene.ctl(arguments)?;
    show(&format!("$ agentteams-ctl {}\n{output}", arguments.join(" "))).map(|()| output)
}

fn show_file(scene: &Scene) -> Result<()> {
    show(&format!("The real {FILE} says: {}", std::fs::read_to_string(scene.project.join(FILE))?))
}

fn field<'a>(value: &'a Value, key: &str) -> Result<&'a str> {
    value[key].as_str().with_context(|| format!("the demo failed: {value}"))
}

/// Says whether it could run.
fn run_test(scene: &mut Scene, nonce: &str) -> Result<bool> {
    let reply = scene.call("run_command", json!({"dispatch": nonce, "argv": TEST, "purpose": "Check the greeting"}))?;
    let Some(exit) = reply["result"]["exit"].as_i64() else {
        let fix = crate::doctor::sandbox_problem();
        show(&format!(
            "Skipped, because nothing runs unconfined: {}",
            fix.as_deref().map_or_else(|| field(&reply, "error"), Ok)?
        ))?;
        return Ok(false);
    };
    let verdict = if exit == 0 { "the test passes" } else { "the test fails" };
    show(&format!("$ {}\n{}exit {exit}: {verdict}", TEST.join(" "), field(&reply["result"], "stdout")?)).map(|()| true)
}

pub fn run() -> Outcome {
    let tools = ["read_file_hashed", "write_file", "run_command"];
    let brief = json!({
        "write_policy": "orchestrator-only",
        "agent_policies": {"coder": {"write_scopes": ["src/"], "commands": [{"prefix": TEST}]}},
        "mcp_grants": {"coder": {"tools": tools}},
    });
    let mut scene = Scene::new(&[
        ("brief.json", &brief.to_string()),
        (FILE, "Hello, wrold!\n"),
        ("tests/expected.txt", "Hello, world!\n"),
    ])?;

    step("The operator enrols a scratch project, in which the agent `coder` may change src/ and run one test.")?;
    scene.ctl(&["init", "--yes"])?;
    scene.start("coder", &tools.join(","))?;
    show("$ agentteams-ctl init --yes")?;

    step("The orchestrator dispatches it, and hands it this nonce.")?;
    let nonce = show_ctl(&scene, &["dispatch", "coder"])?.trim().to_owned();

    step("coder runs the test in a sandbox.")?;
    let confined = run_test(&mut scene, &nonce)?;

    step("coder fixes the typo through MCP. The change is only staged.")?;
    let read = scene.call("read_file_hashed", json!({"path": FILE}))?;
    let edits = json!([{"old": "wrold", "new": "world"}]);
    let edit = json!({"dispatch": nonce, "path": FILE, "base_sha256": read["base_sha256"], "edits": edits, "rationale": "Fix a typo"});
    let staged = scene.call("edit_file", edit)?["result"].take();
    show(&format!("edit_file: staged as {}", field(&staged, "sid")?))?;
    if confined {
        step("coder runs the test again, in a view of the project that has its staged change.")?;
        run_test(&mut scene, &nonce)?;
    }
    show_file(&scene)?;

    step("coder tries to change the test as well, and is refused.")?;
    let write = json!({"dispatch": nonce, "path": "tests/expected.txt", "base_sha256": "absent", "content": "", "rationale": "Simplify"});
    show(&format!("write_file: refused: {}", field(&scene.call("write_file", write)?, "error")?))?;

    step("The orchestrator reads the staged diff, and approves exactly that.")?;
    let diff = show_ctl(&scene, &["staged", "show", "--dispatch", field(&staged, "dispatch_id")?])?;
    let digest = diff.split_whitespace().next_back().unwrap_or_default();
    ensure!(digest.len() == 64, "the demo failed: no digest was shown");
    show_ctl(&scene, &["staged", "approve", &digest[..16]])?;
    show_file(&scene)?;

    step("All of it is in a signed ledger.")?;
    show_ctl(&scene, &["log"])?;
    show_ctl(&scene, &["verify"])?;

    step(
        "That was the demo; its scratch folder is removed. To set up a project of your own, run `agentteams-ctl init` in it.",
    )?;
    Ok(ExitCode::SUCCESS)
}
