//! `import`: converts agents from another framework, and puts them under the policy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use policy::brief::Framework;
use policy::team::{AgentFile, Source, Team};
use policy::{Brief, write_policy};

use crate::Outcome;
use crate::context::{Context, brief_path, read_brief};
use crate::narrow::Plan;
use crate::team::{self, BriefArg};

const COPILOT: &str = ".github/agents";

#[derive(clap::Args)]
pub struct Args {
    /// A folder of Claude Code, Goose, Codex or Copilot agents, a project that has one, or one file such as AGENTS.md
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
    /// claude, goose or codex
    #[arg(long, value_name = "FRAMEWORK")]
    to: String,
    #[command(flatten)]
    brief: BriefArg,
    /// Replace agent files that exist
    #[arg(long)]
    overwrite: bool,
    /// Only show what would be written
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args, context: &Context) -> Outcome {
    let (root, to) = (context.root()?, args.to.parse::<Framework>()?);
    let from = args.from.canonicalize().with_context(|| format!("cannot open {}", args.from.display()))?;
    let has_brief = args.brief.brief.is_some() || brief_path(&root, None)?.symlink_metadata().is_ok();
    let brief = has_brief.then(|| args.brief.read(&root)).transpose()?;
    let manifest = brief.as_ref().map(|brief| write_policy::resolve(brief, to.name())).transpose()?.flatten();

    let mut plan = Plan::default();
    let (folder, sources) = sources(&from, &root.join(to.agents_folder()), &mut plan)?;
    if manifest.is_none()
        && let Some(sign) = sign_of_policy(&folder, &sources, &root.join(to.agents_folder()))
    {
        bail!(
            "{sign}, and a plain conversion would give the agents their tools back; pass --brief FILE with a brief \
             that puts {} under the policy",
            to.name()
        );
    }

    let mut new = BTreeMap::new();
    for (name, source) in &sources {
        let converted = source.convert(to, brief.as_ref());
        if new.contains_key(&converted.file.path) {
            plan.problem(name, format!("not imported: another agent is also {}; rename one", converted.file.path));
        } else {
            new.insert(converted.file.path.clone(), (name, converted));
        }
    }
    // The agents that are there already decide with the new ones who the orchestrator is.
    let staying = team::files(&root, to.agents_folder(), to.suffixes()).into_iter();
    let staying = staying.filter(|file| !new.contains_key(&file.path));
    let team = Team::new(to, staying.chain(new.values().map(|(_, converted)| converted.file.clone())));
    let faulty = [team.unreadable.clone(), team.namesakes()].concat();
    let mut imported = 0;
    for (path, (name, converted)) in &new {
        let shaped = || -> Result<_> {
            if let Some(finding) = faulty.iter().find(|finding| finding.file == *path) {
                bail!("{}; {}", finding.fault.message, finding.fault.fix);
            }
            let member = team.members.iter().find(|member| member.path == *path).context("it is no agent there")?;
            let narrowed = manifest.map(|manifest| member.narrow(manifest.brief)).transpose()?;
            let (text, lost) = narrowed.map_or((member.text.clone(), Vec::new()), |it| (it.text, it.lost));
            let old = team::read_optional(&root.join(path))?;
            if !args.overwrite && old.as_ref().is_some_and(|old| *old != text) {
                bail!("{path} exists and differs; pass --overwrite to replace it");
            }
            Ok((old, text, [lost, converted.lost.clone()].concat()))
        };
        match shaped() {
            Ok((old, text, lost)) => {
                plan.change(path, old.as_deref(), text, lost);
                imported += 1;
            }
            Err(error) => plan.problem(name, format!("not imported: {error:#}")),
        }
    }
    match manifest {
        Some(manifest) if imported > 0 => plan.accompany(&root, &manifest),
        Some(_) => {}
        None => {
            plan.notes.push(format!("No brief puts {} under the policy, so the agents keep their tools.", to.name()))
        }
    }
    if !args.dry_run {
        plan.write(&root);
    }
    plan.report(context, "Run it again without --dry-run to apply this.")
}

/// The folder of the agents at `from`, and each of them with its path.
fn sources(from: &Path, target: &Path, plan: &mut Plan) -> Result<(PathBuf, Vec<(String, Source)>)> {
    let known = Framework::ALL.map(Framework::agents_folder).into_iter().chain([COPILOT]);
    let known: Vec<_> = known.map(|folder| from.join(folder)).filter(|it| it.is_dir() && it != target).collect();
    let single = [from.to_owned(), from.join("AGENTS.md")].into_iter().find(|path| path.is_file());
    let suffixes = Framework::ALL.map(Framework::suffixes).concat();
    let (folder, files) = match (&known[..], single) {
        ([first, second, ..], _) => {
            bail!("both {} and {} hold agents; pass one of them to --from", first.display(), second.display())
        }
        ([], Some(file)) if file == from || !from.ends_with("agents") => {
            let (folder, path) =
                (file.parent().unwrap_or(from), file.file_name().unwrap_or_default().to_string_lossy());
            let text = team::read_text(&file).with_context(|| format!("cannot read {}", file.display()))?;
            (folder.to_owned(), vec![AgentFile { path: path.into(), text: Ok(text) }])
        }
        _ => {
            let folder = known.first().map_or(from, PathBuf::as_path);
            let files = team::files(folder, "", &suffixes).into_iter().filter(|file| !file.path.ends_with("AGENTS.md"));
            (folder.to_owned(), files.collect())
        }
    };
    let mut sources = Vec::new();
    let is_source = |file: &AgentFile| !file.path.starts_with("references/");
    for AgentFile { path, text } in files.into_iter().filter(is_source) {
        let path = folder.join(path).to_string_lossy().into_owned();
        match text.and_then(|text| Source::read(&path, text)) {
            Ok(source) => sources.extend(source.map(|source| (path, source))),
            Err(fault) => plan.problem(&path, format!("not imported: {}", fault.refusal())),
        }
    }
    if sources.is_empty() && !plan.has_problems() {
        bail!("there are no agents in {}; pass the folder that holds their files", from.display());
    }
    Ok((folder, sources))
}

/// Why the source or the target counts as under the policy, if it does. What cannot be read counts.
fn sign_of_policy(folder: &Path, sources: &[(String, Source)], target: &Path) -> Option<String> {
    let is_on = |text: &str| {
        let log = policy::json::parse(text.as_bytes()).ok().filter(|log| log.is_object());
        log.is_none_or(|log| !log["write_policy"].is_null() && log["write_policy"] != "default")
    };
    let logs = [folder, target].map(|folder| folder.join("references/build-log.json"));
    let mut logs = logs.iter().filter(|log| log.symlink_metadata().is_ok());
    if let Some(log) = logs.find(|log| team::read_text(log).map_or(true, |text| is_on(&text))) {
        return Some(format!("{} records the write policy, or cannot be read", log.display()));
    }
    if target.join("references/write-policy.reference.md").exists() {
        return Some(format!("{} is under the write policy", target.display()));
    }
    if let Some((name, _)) = sources.iter().find(|(_, source)| source.has_policy_section()) {
        return Some(format!("{name} is under the write policy"));
    }
    let covers = |brief: Brief| {
        let frameworks = sources.iter().map(|(_, source)| source.framework.map_or("copilot", Framework::name));
        frameworks.into_iter().any(|framework| !matches!(write_policy::resolve(&brief, framework), Ok(None)))
    };
    let mentions_policy = |path: &Path| team::read_text(path).map_or(true, |text| text.contains("orchestrator-only"));
    let briefs = folder.ancestors().take(3).filter_map(|project| brief_path(project, None).ok());
    let mut briefs = briefs.filter(|path| path.exists() && mentions_policy(path));
    let brief = briefs.find(|path| read_brief(path).map_or(true, covers))?;
    Some(format!("{} puts the source under the write policy", brief.display()))
}
