//! What the sandboxes of the installed harnesses need.

use std::path::{Path, PathBuf};
use std::process::Command;

use wire::program;

use super::{Finding, Subject};

/// Codex brings its own bubblewrap, and the Landlock check covers Goose.
pub fn sandboxes(subject: &Subject) -> Vec<Finding> {
    let path = program::search_path(&std::env::var("PATH").unwrap_or_default(), &subject.root);
    let find = |name: &str| path.iter().map(|folder| folder.join(name)).find(|it| program::is_executable(it));
    let mut findings = Vec::new();
    if find("claude").is_some() {
        let problem = match (find("bwrap"), find("socat")) {
            (Some(bwrap), Some(_)) => {
                trial(bwrap, &["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"])
            }
            _ => {
                Some(("its sandbox needs bwrap and socat on PATH".into(), "install the packages bubblewrap and socat"))
            }
        };
        findings.push(finding("claude", problem, &subject.root));
    }
    if let Some(codex) = find("codex") {
        findings.push(finding("codex", trial(codex, &["sandbox", "-P", ":read-only", "--", "true"]), &subject.root));
    }
    findings
}

/// A cause and its fix.
type Problem = (String, &'static str);

fn trial(program: PathBuf, args: &[&str]) -> Option<Problem> {
    // The program's own words could quote its settings.
    let works = Command::new(&program).args(args).current_dir("/").output().is_ok_and(|ran| ran.status.success());
    let fix = "run that to see why; where AppArmor restricts user namespaces, bwrap needs a profile that allows them";
    (!works).then(|| (format!("its sandbox does not start: `{} {}` fails", program.display(), args.join(" ")), fix))
}

/// A harness that the project has no files for cannot fail the whole check.
fn finding(harness: &'static str, problem: Option<Problem>, root: &Path) -> Finding {
    match problem {
        None => Finding::good(harness, "its sandbox starts"),
        Some((cause, fix)) if root.join(format!(".{harness}")).exists() => Finding::fault(harness, cause, fix),
        Some((cause, fix)) => Finding::advice(harness, cause, fix),
    }
}
