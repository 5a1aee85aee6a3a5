//! The `orchestrator-only` write policy, as it applies to the text of agent files.
//!
//! These functions work on the canonical form: Markdown whose front matter has a one-line `tools: [...]`.
//! [`crate::team`] uses them on files in each harness's own syntax. Both shape what a file *declares*; neither
//! enforces anything at run time.
//!
//! ```
//! use agentteams_policy::{Brief, write_policy};
//!
//! let brief = Brief::parse(br#"{"write_policy": "orchestrator-only", "privilege_profile": "confined"}"#)?;
//! let manifest = write_policy::resolve(&brief, "claude")?.expect("the policy covers every framework");
//! let agent = write_policy::apply("---\ntools: ['read', 'edit']\n---\nFix bugs.\n", "coder", &manifest)?;
//! assert!(agent.contains("tools: ['read']\n"));
//! assert!(agent.contains("## Write Policy: Return Proposals, Never Write"));
//! # Ok::<(), agentteams_policy::Refusal>(())
//! ```

mod canonical;
mod section;

pub use canonical::{narrow_scopes, narrow_tools};
pub(crate) use section::HEADING;
pub use section::{ensure_section, orchestrator_instructions};
pub(crate) use section::{has_section, renew_section, without_section};

use crate::brief::{Framework, Profile, WritePolicy};
use crate::{Brief, Refusal, refuse};

/// The tools that an agent other than the orchestrator may declare, in lower case.
pub const READ_ONLY_TOKENS: &[&str] = &[
    "read",
    "search",
    "grep",
    "glob",
    "ls",
    "todo",
    "todowrite",
    "web",
    "fetch",
    "webfetch",
    "websearch",
    "retrieval",
    "codebase",
    "usages",
    "problems",
];

/// The tools that narrowing keeps. On Claude Code they are `Read`, `Grep` with `Glob`, and `TodoWrite`.
pub const NARROWED_TOKENS: &[&str] = &["read", "search", "todo"];

/// The names of the agent that writes. `bridge-orchestrator` does so only on Goose.
pub const ORCHESTRATOR_SLUGS: &[&str] = &["orchestrator", "bridge-orchestrator"];

/// A brief, as it applies to the agents of one framework.
#[derive(Clone, Copy, Debug)]
pub struct Manifest<'a> {
    pub brief: &'a Brief,
    pub framework: Framework,
}

/// Whether the brief turns the policy on.
pub fn enabled(manifest: &Manifest<'_>) -> bool {
    manifest.brief.write_policy == WritePolicy::OrchestratorOnly
}

/// The policy in force for `framework`. `None` if the brief leaves it off, or leaves that framework out.
///
/// # Errors
/// If the policy is on and cannot hold: on another framework than Claude Code, Goose and Codex, with
/// `"goose_tool_scoping": "legacy"`, or without a `privilege_profile` of `confined` or `exclusive`.
pub fn resolve<'a>(brief: &'a Brief, framework: &str) -> Result<Option<Manifest<'a>>, Refusal> {
    let listed = |frameworks: &Vec<Framework>| frameworks.iter().any(|listed| listed.name() == framework);
    if brief.write_policy != WritePolicy::OrchestratorOnly || !brief.write_policy_frameworks.as_ref().is_none_or(listed)
    {
        return Ok(None);
    }
    let framework = framework.parse()?;
    if brief.goose_tool_scoping.as_deref() == Some("legacy") {
        refuse!("goose_tool_scoping: \"legacy\" leaves every recipe its shell; remove the key from the brief");
    }
    if !matches!(brief.privilege_profile, Some(Profile::Confined | Profile::Exclusive)) {
        refuse!(
            "privilege_profile: the policy holds only in a sandboxed harness; set it to \"confined\" or \"exclusive\" \
             in the brief"
        );
    }
    Ok(Some(Manifest { brief, framework }))
}

/// Whether an agent of this name is the one that writes on `framework`.
pub fn is_orchestrator(slug: &str, framework: Framework) -> bool {
    slug == ORCHESTRATOR_SLUGS[0] || (framework == Framework::Goose && ORCHESTRATOR_SLUGS.contains(&slug))
}

/// Puts a canonical agent file under the policy: the orchestrator gains its section, and any other agent is narrowed
/// and gains its own. Without the policy the text is unchanged.
///
/// # Errors
/// Those of [`narrow_tools`] and [`ensure_section`].
pub fn apply(text: &str, slug: &str, manifest: &Manifest<'_>) -> Result<String, Refusal> {
    if !enabled(manifest) || is_orchestrator(slug, manifest.framework) {
        return ensure_section(text, slug, manifest, None);
    }
    ensure_section(&narrow_tools(text)?, slug, manifest, None)
}

/// The text of `references/write-policy.reference.md`: artifacts, exit codes and limits.
pub fn reference_doc() -> &'static str {
    include_str!("reference.md")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn brief(mut keys: Value) -> Brief {
        keys["write_policy"] = keys.get("write_policy").cloned().unwrap_or("orchestrator-only".into());
        Brief::from_keys(keys).unwrap()
    }

    #[test]
    fn the_policy_resolves_only_where_it_can_hold() {
        let in_force = |keys, framework| resolve(&brief(keys), framework).map(|manifest| manifest.is_some()).ok();
        assert_eq!(in_force(json!({"privilege_profile": "exclusive"}), "codex"), Some(true));
        assert_eq!(in_force(json!({"write_policy": "default"}), "claude"), Some(false));
        assert_eq!(in_force(json!({"write_policy_frameworks": ["goose"]}), "copilot"), Some(false));
        assert_eq!(in_force(json!({"privilege_profile": "confined"}), "copilot"), None);
        assert_eq!(in_force(json!({}), "claude"), None);
    }

    #[test]
    fn a_canonical_file_keeps_one_tools_line() {
        let narrowed = |keys: &str| narrow_tools(&format!("---\r\nname: a\r\n{keys}---\r\ntools: [x]")).ok();
        let with = |tools: &str| Some(format!("---\r\nname: a\r\ntools: [{tools}]\r\n---\r\ntools: [x]"));
        assert_eq!(narrowed("tools: ['edit', 'todo']\r\nallowed-tools: Bash\r\n"), with("'read', 'todo'"));
        assert_eq!((narrowed(""), narrowed("tools: []\r\n")), (with("'read', 'search'"), with("'read', 'search'")));
        for keys in [
            "tools: Read\n",
            "tools:\n- read\n",
            "tools: [a,\n b]\n",
            "tools: []\ntools: []\n",
            "allowed-tools:\n- a\n",
        ] {
            assert_eq!(narrowed(keys), None, "{keys}");
        }
    }

    #[test]
    fn a_body_has_exactly_the_section_of_its_role() {
        let brief = brief(json!({"mcp_grants": {"coder": {"tools": ["write_file"]}}}));
        let manifest = Manifest { brief: &brief, framework: Framework::Claude };
        let ensure = |body: &str, slug, writer| ensure_section(body, slug, &manifest, writer);
        let roles = ["orchestrator", "coder", "bridge-orchestrator"];
        for slug in roles {
            let body = ensure("Work.", slug, None).unwrap();
            assert!(body.starts_with("Work.\n\n## Write Policy: ") && !body.contains("<!--"));
            for other in roles {
                assert_eq!(ensure(&body, other, None).ok(), (other == slug).then(|| body.clone()));
            }
            assert!(ensure(&body.repeat(2), slug, None).is_err());
        }
        assert_eq!(ensure("", "lead", Some(true)).unwrap(), orchestrator_instructions());
        let off = self::brief(json!({"write_policy": "default"}));
        assert_eq!(apply("text", "coder", &Manifest { brief: &off, ..manifest }).unwrap(), "text");
    }
}
