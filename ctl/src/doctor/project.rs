//! The operator's keys, and the programs that the project's policy names.

use std::path::Path;

use policy::{Policy, text};
use wire::{Enrolment, owned, program};

use super::{Finding, Subject};

pub fn keys(subject: &Subject) -> Vec<Finding> {
    let places = &subject.places;
    vec![match wire::LedgerKey::load(places).and_then(|_| owned::read_secret(&places.signing_key())) {
        Ok(_) => Finding::good("keys", format!("{} is yours alone", places.keys().display())),
        Err(refusal) => Finding::refused("keys", refusal),
    }]
}

pub fn programs(subject: &Subject) -> Vec<Finding> {
    let enrolment = match &subject.enrolment {
        Ok(Some(enrolment)) => enrolment,
        Ok(None) => {
            let detail = format!("{} is not enrolled, so no policy was checked", subject.root.display());
            return vec![Finding::advice("project", detail, "in your project, run: agentteams-ctl init")];
        }
        Err(refusal) => return vec![Finding::refused("project", refusal)],
    };
    match enrolment.approved(&subject.places) {
        Ok(policy) => missing_programs(&policy, enrolment),
        Err(refusal) => vec![Finding::refused("project", refusal)],
    }
}

fn missing_programs(policy: &Policy, enrolment: &Enrolment) -> Vec<Finding> {
    let (brief, site) = (policy.brief(), policy.site());
    let path = program::search_path(&enrolment.path, &site.root);
    let mut findings = Vec::new();
    let mut check = |user: String, name: &str, directory: &Path, exec: &[String]| {
        findings.push(match program::find(name, directory, &path, exec, site) {
            Ok(found) if program::is_executable(&found) => return,
            Ok(found) => Finding::advice(
                "program",
                format!("{user}: there is no {} yet", found.display()),
                "build or install it",
            ),
            Err(refusal) => Finding::refused(
                "program",
                format!("{user}: {refusal}").replace("ask the operator to ", "").replace(", or to ", ", or "),
            ),
        });
    };
    let mut count = brief.proposal_gates.len();
    for (agent, own) in &brief.agent_policies {
        let exec = brief.confined_programs.get(agent).map_or(&[][..], |it| &it.exec);
        own.commands
            .iter()
            .for_each(|entry| check(agent.to_string(), &entry.prefix[0], &site.root.join(&entry.cwd), exec));
        count += own.commands.len();
    }
    brief
        .proposal_gates
        .iter()
        .for_each(|(name, gate)| check(format!("gate {name}"), &gate.argv[0], &site.root, &gate.exec));
    findings.dedup_by(|a, b| a.detail == b.detail);
    if findings.is_empty() {
        findings
            .push(Finding::good("program", format!("found {} that the policy names", text::count(count, "program"))));
    }
    findings
}
