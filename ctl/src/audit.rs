//! `audit`: the `AR_WRITE_POLICY` check of the project's agent files.

use std::fmt::Write as _;
use std::process::ExitCode;

use policy::team::{CODE, Finding};
use policy::text::{count, visible};
use serde_json::{Value, json};
use wire::Places;

use crate::context::{Context, print_json};
use crate::team::{self, BriefArg};
use crate::{Outcome, bus};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    brief: BriefArg,
    /// Print SARIF 2.1.0, for code scanning
    #[arg(long)]
    sarif: bool,
}

pub fn run(args: Args, context: &Context) -> Outcome {
    let root = context.root()?;
    let brief = args.brief.read(&root)?;
    let (teams, notes) = team::under_policy(&root, &brief)?;
    let findings: Vec<_> = teams.iter().flat_map(|team| team.audit(&brief)).collect();
    let files = teams.iter().map(|team| team.members.len() + team.unreadable.len()).sum();
    // A call on the bus would start a runner that the operator has stopped.
    if Places::from_env().is_ok_and(|places| bus::runner_is_up(&places)) {
        bus::report_audit(&root, findings.len());
    }
    if args.sarif {
        print_json(&sarif(&findings))?;
    } else {
        context.report(&json!({"findings": findings, "files": files, "notes": notes}), || {
            words(&findings, files, &notes)
        })?;
    }
    Ok(ExitCode::from(u8::from(!findings.is_empty())))
}

fn words(findings: &[Finding], files: usize, notes: &[String]) -> String {
    let mut words = String::new();
    for Finding { code, file, fault } in findings {
        let [file, message, fix] = [file, &fault.message, &fault.fix].map(|text| visible(text));
        let _ = writeln!(words, "{file}:{}: {code}: {message}\n  fix: {fix}", fault.line);
    }
    words.extend(notes.iter().map(|note| format!("{note}\n")));
    let files = count(files, "agent file");
    words
        + &match findings.len() {
            0 => format!("No findings in {files}."),
            found => format!("{} in {files}. `agentteams-ctl narrow` shows what it can mend.", count(found, "finding")),
        }
}

fn sarif(findings: &[Finding]) -> Value {
    let result = |Finding { code, file, fault }: &Finding| {
        let segments = file.split('/').map(|name| percent_encoding::utf8_percent_encode(name, RESERVED).to_string());
        let uri = segments.collect::<Vec<_>>().join("/");
        json!({
            "ruleId": code,
            "level": "error",
            "message": {"text": format!("{}. Fix: {}.", fault.message, fault.fix)},
            "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": fault.line}}}],
        })
    };
    let rule = json!({"id": CODE, "shortDescription": {"text": "Only the orchestrator may declare a way to write"}});
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "agentteams-ctl", "version": env!("CARGO_PKG_VERSION"), "rules": [rule]}},
            "results": findings.iter().map(result).collect::<Vec<_>>(),
        }],
    })
}

const RESERVED: &percent_encoding::AsciiSet =
    &percent_encoding::NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
