//! Names what the operator must take out of live files, which we never write.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use policy::brief::Framework;
use policy::wiring::{Host, leftovers};
use serde::Serialize;
use wire::diff::{Line, Style};

use crate::team;
use crate::wiring::Machine;

/// Never a value: settings hold secrets.
#[derive(PartialEq, Serialize)]
pub struct Leftover {
    file: String,
    key: String,
}

pub fn find(home: &Path, roots: &BTreeSet<PathBuf>) -> Vec<Leftover> {
    let read = |file: &Path| String::from_utf8_lossy(&Machine.read(file).unwrap_or_default()).into_owned();
    let mut found = Vec::new();
    let mut name = |file: &Path, keys: Vec<String>| {
        let new = keys.into_iter().map(|key| Leftover { file: file.display().to_string(), key });
        let new: Vec<_> = new.filter(|leftover| !found.contains(leftover)).collect();
        found.extend(new);
    };
    let in_projects = roots.iter().flat_map(|root| leftovers::project_files(root));
    for file in leftovers::user_files(home, &Machine).into_iter().chain(in_projects) {
        name(&file, leftovers::in_settings(&file, &read(&file)));
    }
    for (root, framework) in roots.iter().flat_map(|root| Framework::ALL.map(|framework| (root, framework))) {
        for member in team::load(root, framework).members {
            name(&root.join(&member.path), leftovers::in_agent_file(framework, &member.text));
        }
        let instructions = root.join(framework.instructions_file());
        name(&instructions, leftovers::in_agent_file(framework, &read(&instructions)));
    }
    found
}

pub fn lines(leftovers: &[Leftover]) -> Vec<Line> {
    if leftovers.is_empty() {
        return vec![Line::new(Style::Note, "No harness settings or agent files refer to the runner.")];
    }
    let title = "Take these out yourself; of a list, only the entries that name agentteams:";
    let files = leftovers.chunk_by(|a, b| a.file == b.file).flat_map(|file| {
        let keys = file.iter().map(|leftover| format!("    {}", leftover.key));
        [format!("  {}", file[0].file)].into_iter().chain(keys)
    });
    [Line::new(Style::Title, title)].into_iter().chain(files.map(|line| Line::new(Style::Plain, line))).collect()
}
