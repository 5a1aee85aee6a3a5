//! Guesses from a failed program's output whether the sandbox is the cause.

use std::path::Path;

use policy::{Site, text};

use super::survey::{Cover, Veil};
use super::{Ended, Ending};

const NETWORK_ERRORS: [&str; 14] = [
    "network is unreachable",
    "could not resolve",
    "couldn't resolve",
    "name resolution",
    "failed to lookup address",
    "connection refused",
    "dial tcp",
    "eai_again",
    "enetunreach",
    "econnrefused",
    "enotcached",
    "--offline",
    "offline mode",
    "network was disabled",
];
const MISSING_ERRORS: [&str; 5] = ["no such file", "not found", "enoent", "does not exist", "permission denied"];

pub struct Setting<'a> {
    pub site: &'a Site,
    pub veil: &'a Veil,
    /// Whether the sandbox has the host's file at this path.
    pub shows: &'a dyn Fn(&Path) -> bool,
    pub network: bool,
    /// `None` for a gate.
    pub agent: Option<&'a str>,
}

impl Setting<'_> {
    pub fn hint(&self, ended: &Ended) -> Option<String> {
        if matches!(ended.ending, Ending::Exited(0) | Ending::Cancelled) {
            return None;
        }
        let output = format!("{}\n{}", ended.stdout, ended.stderr);
        let lower = output.to_lowercase();
        let says = |errors: &[&str]| errors.iter().any(|error| lower.contains(error));
        let key = self.agent.map_or("the gate's `exec`".into(), |agent| format!("agent_policies.{agent}.read"));
        let mut hints = Vec::new();
        if !self.network && says(&NETWORK_ERRORS) {
            hints.push(match self.agent {
                Some(_) => {
                    "the network is off, and loopback is private; \"network\": true in the command's entry opens them"
                        .into()
                }
                None => "a gate has no network".into(),
            });
        }
        if let Some(hidden) = self.hidden_in(&output) {
            hints.push(format!("{} is hidden from commands; listing that path in {key} opens it", hidden.display()));
        } else if let Some(outside) = self.outside_in(&output) {
            hints.push(format!("{outside} is outside what commands can see; listing it in {key} opens it for reading"));
        }
        if says(&["read-only file system"]) {
            let project = if self.agent.is_some() { "the project, " } else { "" };
            hints.push(format!(
                "only {project}the private home and /tmp can be written, and no key of the brief changes that"
            ));
        }
        if ended.ending != Ending::DiskFull && says(&["no space left on device"]) {
            hints.push("the private home and /tmp hold 2 GiB each; a directory that git ignores holds more".into());
        }
        (!hints.is_empty()).then(|| text::visible(&hints.join(". Also, ")).into_owned())
    }

    fn hidden_in(&self, output: &str) -> Option<&Path> {
        let absent = self.veil.iter().filter(|(_, cover)| matches!(cover, Cover::Absent)).map(|(path, _)| &**path);
        let in_name = |c: char| c.is_alphanumeric() || "_-".contains(c);
        absent.take(1000).find(|path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let whole = |(at, _)| !output[..at].ends_with(in_name) && !output[at + name.len()..].starts_with(in_name);
            !name.starts_with(".agentteams") && output.match_indices(&*name).any(whole)
        })
    }

    /// The host is not asked whether the path exists, because a command could then probe it through the hint.
    fn outside_in<'o>(&self, output: &'o str) -> Option<&'o str> {
        let complaints = output.lines().filter(|line| MISSING_ERRORS.iter().any(|it| line.to_lowercase().contains(it)));
        let mut words = complaints.flat_map(|line| line.split(|c: char| c.is_whitespace() || "'\"`:,()‘’".contains(c)));
        words.find(|word| {
            let path = Path::new(word);
            // A project's path may have been cut at a space.
            let in_project = path.starts_with(&self.site.root) || self.site.root.to_string_lossy().starts_with(word);
            let private =
                ["/tmp", "/proc", "/dev"].iter().any(|top| path.starts_with(top)) && !path.starts_with(&self.site.home);
            path.is_absolute()
                && word.len() < 300
                && !in_project
                && !private
                && !(self.shows)(path)
                && self.site.check_clear_of_private(path).is_ok()
        })
    }
}
