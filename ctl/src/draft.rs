//! Drafts the first brief of a project, with one question to the operator.

use std::path::Path;

use anyhow::Result;
use policy::brief::{EXAMPLE, Framework};
use policy::draft::{Draft, Survey, is_manifest};
use policy::text;

use crate::context::ask;
use crate::team;

/// How far below the root manifests are looked for.
const DEPTH: usize = 5;
/// Folders of other people's code, of build output and of test data, whose manifests are not the project's.
const SKIPPED: [&str; 9] =
    ["node_modules", "target", "vendor", "third_party", "venv", "dist", "__pycache__", "fixtures", "testdata"];

/// The text of a brief for the project at `root`. With `yes` it takes the safe guess and asks nothing.
pub fn brief(root: &Path, yes: bool) -> Result<String> {
    let teams = Framework::ALL.map(|framework| team::load(root, framework));
    let Some(mut draft) = Draft::new(&teams, &survey(root)) else { return Ok(EXAMPLE.into()) };
    for finding in teams.iter().flat_map(|team| &team.unreadable) {
        eprintln!("{}", text::visible(&format!("Left out {}: {}", finding.file, finding.fault.clone().refusal())));
    }
    if !yes {
        let named = |writing| text::list(draft.agents().filter(|(_, writes)| *writes == writing).map(|(slug, _)| slug));
        let question = format!(
            "There is no brief yet, so here is a guess from the agent files.\n  \
             May write, after the orchestrator's approval: {}\n  May read and test: {}\n\
             Press Enter to agree, or name the agents that may write. Add the word `network` to let them fetch \
             packages and web pages.\nWho may write?",
            named(true),
            named(false)
        );
        draft.answer(&ask(&question)?)?;
    }
    Ok(draft.brief())
}

fn survey(root: &Path) -> Survey {
    let mut survey = Survey::default();
    let mut walk = ignore::WalkBuilder::new(root);
    walk.max_depth(Some(DEPTH)).require_git(false).parents(false).hidden(false);
    walk.filter_entry(|entry| {
        let is_skipped = |name: &str| SKIPPED.contains(&name);
        let in_hidden = entry.depth() > 1 && entry.path().parent().and_then(Path::file_name).is_some_and(is_hidden);
        !in_hidden && !entry.file_name().to_str().is_none_or(is_skipped)
    });
    for entry in walk.build().flatten().filter(|entry| entry.depth() > 0 && !entry.path_is_symlink()) {
        let Some(path) = entry.path().strip_prefix(root).ok().and_then(Path::to_str) else { continue };
        let kind = entry.file_type();
        if kind.is_some_and(|kind| kind.is_file()) && is_manifest(path) {
            survey.manifests.insert(path.into(), team::read_text(entry.path()).unwrap_or_default());
            // Git ignores virtual environments, and sometimes lock files.
            let folder = &path[..path.len() - entry.file_name().len()];
            let beside = [".venv/", "venv/", "uv.lock", "poetry.lock"].map(|name| format!("{folder}{name}"));
            survey.paths.extend(beside.into_iter().filter(|path| root.join(path).exists()));
        }
        survey.paths.insert(if kind.is_some_and(|kind| kind.is_dir()) { format!("{path}/") } else { path.into() });
    }
    survey
}

fn is_hidden(name: &std::ffi::OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}
