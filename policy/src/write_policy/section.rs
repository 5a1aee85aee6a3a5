//! The `## Write Policy: ` section of an agent's instructions.

use super::{Manifest, enabled, is_orchestrator};
use crate::team::lines;
use crate::{Refusal, refuse};

pub(crate) const HEADING: &str = "## Write Policy: ";
const FENCE: &str = "<!-- AGENTTEAMS:BEGIN ";
const BEGIN: &str = "<!-- AGENTTEAMS:BEGIN write_policy v=1 -->";
const END: &str = "<!-- AGENTTEAMS:END write_policy -->";

const ORCHESTRATOR: &str = concat!("## Write Policy: Applying Proposals\n\n", include_str!("orchestrator.md"));
const PROPOSALS: &str = concat!("## Write Policy: Return Proposals, Never Write\n\n", include_str!("proposals.md"));
const TOOLS: &str = concat!("## Write Policy: Return Proposals, Never Write\n\n", include_str!("tools.md"));

/// The section that tells the top-level agent that it is the orchestrator, and how to work as one.
pub fn orchestrator_instructions() -> &'static str {
    ORCHESTRATOR
}

/// `body` with the one section that is right for this agent, fenced if the body has fences. `writer` says whether the
/// agent is the orchestrator, where its name should not decide. Without the policy the body is unchanged.
///
/// # Errors
/// If the body has another `## Write Policy: ` section, or several.
pub fn ensure_section(
    body: &str,
    slug: &str,
    manifest: &Manifest<'_>,
    writer: Option<bool>,
) -> Result<String, Refusal> {
    if !enabled(manifest) {
        return Ok(body.into());
    }
    let right = match writer.unwrap_or_else(|| is_orchestrator(slug, manifest.framework)) {
        true => ORCHESTRATOR,
        false if manifest.brief.mcp_grants.contains_key(slug) => TOOLS,
        false => PROPOSALS,
    };
    let plain = lines::plain(body);
    match sections(&plain)[..] {
        [] => Ok(lines::saved_like(body, &append(&plain, right))),
        [found] if kind(found) == kind(right) => Ok(body.into()),
        [found] => refuse!("its section {:?} is not the one for {slug}; remove that section", kind(found).0),
        _ => refuse!("it has several `{HEADING}` sections; remove them"),
    }
}

/// Like [`ensure_section`], but a generated section gives way when the agent's role has changed.
pub(crate) fn renew_section(body: &str, slug: &str, manifest: &Manifest<'_>, writer: bool) -> Result<String, Refusal> {
    ensure_section(body, slug, manifest, Some(writer)).or_else(|_| {
        let renewed = ensure_section(&without_section(&lines::plain(body)), slug, manifest, Some(writer))?;
        Ok(lines::saved_like(body, &renewed))
    })
}

pub(crate) fn has_section(body: &str) -> bool {
    !sections(body).is_empty()
}

/// Removes a section that no person wrote: a fenced one, or one of ours word for word.
pub(crate) fn without_section(body: &str) -> String {
    let fenced = body.split_once(BEGIN).and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)));
    let ours = || [ORCHESTRATOR, PROPOSALS, TOOLS].iter().find_map(|section| body.split_once(section.trim_end()));
    fenced.or_else(ours).map_or(body.into(), |(before, after)| format!("{before}{}", after.trim_start_matches('\n')))
}

fn sections(body: &str) -> Vec<&str> {
    let starts = body.match_indices(HEADING).map(|(at, _)| at).filter(|&at| at == 0 || body[..at].ends_with('\n'));
    starts.map(|at| body[at..].split("\n## ").next().unwrap_or_default()).collect()
}

/// The heading, and whether an agent is sent to the server's tools.
fn kind(section: &str) -> (&str, bool) {
    let heading = section.lines().next().unwrap_or_default().trim_end();
    (heading, !ORCHESTRATOR.starts_with(heading) && section.contains("agentteams_runner"))
}

fn append(body: &str, section: &str) -> String {
    let gap = match body {
        _ if body.is_empty() || body.ends_with("\n\n") => "",
        _ if body.ends_with('\n') => "\n",
        _ => "\n\n",
    };
    if body.contains(FENCE) { format!("{body}{gap}{BEGIN}\n{section}{END}\n") } else { format!("{body}{gap}{section}") }
}
