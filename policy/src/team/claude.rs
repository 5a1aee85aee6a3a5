//! Claude Code agents: Markdown with YAML front matter.

use super::front::{self, Front};
use super::lines::{Edit, indent_of, indented};
use super::server::{Server, TOOL_PREFIX};
use super::yaml::{Entry, Kind, Node};
use super::{Agent, Fault, Format, Read, Seat, Shaped};
use crate::write_policy::{READ_ONLY_TOKENS, narrow_scopes};
use crate::{Refusal, text};

/// Keys that give an agent more than its `tools`.
const CAPABILITY_KEYS: [(&str, &str); 5] = [
    ("allowed-tools", "does not limit an agent, and names tools outside `tools`"),
    ("capabilities", "declares abilities outside `tools`"),
    ("hooks", "runs commands"),
    ("skills", "loads skills, which can bring tools and commands"),
    ("memory", "adds Write and Edit"),
];

/// Claude Code's tools for each narrowed token.
const NARROWED: [(&str, &[&str]); 3] = [("read", &["Read"]), ("search", &["Grep", "Glob"]), ("todo", &["TodoWrite"])];

struct File(Front);

/// `None` for a file that Claude Code does not take for an agent.
pub(super) fn read(text: &str) -> Read {
    let Some(front) = front::read(text)? else { return Ok(None) };
    if front.oddities.is_empty() && ["name", "description"].iter().any(|key| front.keys.get(key).is_none()) {
        return Ok(None);
    }
    Ok(Some((agent(&front, text), Box::new(File(front)))))
}

pub(super) fn agent(front: &Front, text: &str) -> Agent {
    let keys = &front.keys;
    let name = keys.all("name").filter(|entry| entry.line <= front.seen_end).last().or(keys.get("name"));
    let tools = keys.get("tools").map(|entry| tokens(&entry.value));
    Agent {
        name: name.and_then(|entry| entry.value.text()).unwrap_or_default().into(),
        description: front.spilled.as_deref().or(keys.text_at("description")).unwrap_or_default().into(),
        prompt: text[front.body..].trim_matches('\n').into(),
        model: keys.text_at("model").map(String::from),
        tools: tools.filter(|tools| !tools.iter().any(|tool| tool == "*")),
    }
}

/// Commas and white space separate tools, except inside parentheses.
fn tokens(value: &Node) -> Vec<String> {
    match &value.kind {
        Kind::Null => Vec::new(),
        Kind::List(items) => items.iter().flat_map(tokens).collect(),
        Kind::Map(entries) => entries.iter().map(|entry| format!("{}:", entry.key)).collect(),
        Kind::Text(text, _) => {
            let mut inside = false;
            let separates = |c: char| {
                inside = c == '(' || (inside && c != ')');
                !inside && (c == ',' || c.is_whitespace())
            };
            text.split(separates).filter(|token| !token.is_empty()).map(String::from).collect()
        }
    }
}

/// `Read(docs/**)` is the tool `Read`.
pub(super) fn tool_of(token: &str) -> &str {
    token.strip_suffix(')').and_then(|rest| rest.split_once('(')).map_or(token, |(tool, _)| tool)
}

fn is_allowed(token: &str, seat: &Seat<'_>) -> bool {
    let granted = |name| seat.manifest.brief.tools(seat.slug).iter().any(|tool| tool.name() == name);
    READ_ONLY_TOKENS.iter().any(|known| known.eq_ignore_ascii_case(tool_of(token)))
        || seat.keep_tools().iter().any(|kept| kept == token)
        || token.strip_prefix(TOOL_PREFIX).is_some_and(granted)
}

/// What is wrong with a key other than `tools`.
fn objection(entry: &Entry, seat: &Seat<'_>) -> Option<&'static str> {
    match entry.key.as_str() {
        "permissionMode" if !matches!(entry.value.text(), Some("default" | "plan")) => Some("skips permission checks"),
        "mcpServers" if !seat.server().is_some_and(|server| server.is_claude_entry(&entry.value)) => {
            Some("is not exactly the runner's entry for this agent's mcp_grants")
        }
        key => CAPABILITY_KEYS.iter().find(|(known, _)| *known == key).map(|(_, why)| *why),
    }
}

/// The tools that an agent keeps of those it `declared`, and the runner's. `None` is every tool.
fn narrowed(declared: Option<&[String]>, seat: &Seat<'_>) -> Vec<String> {
    let named = declared.unwrap_or_default();
    let scopes = narrow_scopes(&named.iter().map(|token| token.trim_end_matches(':')).collect::<Vec<_>>());
    let mut kept = Vec::new();
    for (scope, tools) in NARROWED {
        for tool in tools {
            let same = |token: &&String| tool_of(token).trim_end_matches(':').eq_ignore_ascii_case(tool);
            match named.iter().find(same) {
                Some(token) if tool_of(token) == *tool && token != tool => kept.push(token.clone()),
                found if found.is_some() || scopes.contains(&scope) => kept.push(tool.to_string()),
                _ => {}
            }
        }
    }
    let extra = |tool: &&String| !kept.contains(tool) && declared.is_none_or(|named| named.contains(tool));
    let extra: Vec<_> = seat.keep_tools().iter().filter(extra).cloned().collect();
    let granted = seat.server().map(|server| server.tools()).unwrap_or_default();
    kept.into_iter().chain(extra).chain(granted.iter().map(|tool| format!("{TOOL_PREFIX}{tool}"))).collect()
}

/// The `tools` key in the style of the one that it replaces.
fn tools_entry(tools: &[String], old: Option<&Entry>, edit: &Edit<'_>) -> String {
    let plain = |tool: &String| tool.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    let item = |tool: &String| if plain(tool) { tool.clone() } else { super::yaml::quoted(tool) };
    let items: Vec<_> = tools.iter().map(item).collect();
    let dash = old.and_then(|old| Some((old, edit.line(old.value.items().first()?.line))));
    match dash.filter(|(_, line)| line.trim_start().starts_with('-')) {
        Some((old, line)) => {
            let list: String = items.iter().map(|item| format!("- {item}\n")).collect();
            format!("tools:\n{}", indented(&list, indent_of(line).saturating_sub(old.column)))
        }
        None if dash.is_some() || !tools.iter().all(plain) => format!("tools: [{}]\n", items.join(", ")),
        None => format!("tools: {}\n", items.join(", ")),
    }
}

impl File {
    /// Whether Claude Code reads all of the entry before it meets a `---`.
    fn is_seen(&self, entry: &Entry, text: &str) -> bool {
        self.0.seen_end == self.0.end || Edit::of(text).span(entry).end <= self.0.seen_end
    }

    fn tools_faults(&self, text: &str, seat: &Seat<'_>, faults: &mut Vec<Fault>) {
        let all: Vec<_> = self.0.keys.all("tools").collect();
        let set = |declared: Option<&[String]>| format!("write `tools: {}`", narrowed(declared, seat).join(", "));
        let Some(last) = all.last() else {
            return faults.push(Fault::new(1, "there is no `tools` key, so the agent has every tool", set(None)));
        };
        if all.len() > 1 {
            faults.push(Fault::new(last.line, "`tools` is given twice, and the last one counts", "keep one of them"));
        }
        if !self.is_seen(last, text) {
            let message = "Claude Code ends the front matter at this `---`, misses `tools`, and gives every tool";
            faults.push(Fault::new(self.0.seen_end, message, "move `tools` above this key"));
        }
        let declared = tokens(&last.value);
        let forbidden: Vec<_> = declared.iter().filter(|token| !is_allowed(token, seat)).collect();
        if declared.is_empty() {
            faults.push(Fault::new(last.line, "`tools` is empty, which harnesses read as none or as all", set(None)));
        } else if !forbidden.is_empty() {
            let message = format!("`tools` has more than the read-only tools: {}", text::list(forbidden));
            faults.push(Fault::new(last.line, message, set(Some(&declared))));
        }
    }

    fn narrow_keys(&self, text: &str, agent: &Agent, seat: &Seat<'_>) -> Shaped {
        let Front { keys, end, seen_end, .. } = &self.0;
        let (mut edit, mut lost) = (Edit::of(text), Vec::new());
        let column = keys.entries().first().map_or(0, |entry| entry.column);
        let cut_entry = keys.entries().iter().rfind(|entry| entry.line <= *seen_end);
        let mut place = if seen_end == end { *end } else { cut_entry.map_or(2, |entry| entry.line) };

        let (old, tools) = (keys.get("tools"), narrowed(agent.tools.as_deref(), seat));
        let same =
            |declared: &Vec<String>| declared.len() == tools.len() && tools.iter().all(|it| declared.contains(it));
        let in_place = old.filter(|old| self.is_seen(old, text));
        let stays = in_place.filter(|_| agent.tools.as_ref().is_some_and(same));
        place = in_place.map_or(place, |old| edit.span(old).end);
        if stays.is_none() {
            edit.insert(place, indented(&tools_entry(&tools, old, &edit), column));
        }
        let is_kept = |token: &String| {
            let scope = NARROWED.iter().any(|(scope, _)| scope.eq_ignore_ascii_case(token));
            scope || tools.iter().any(|tool| tool.eq_ignore_ascii_case(token))
        };
        match &agent.tools {
            Some(declared) => lost.extend(declared.iter().filter(|token| !is_kept(token)).cloned()),
            None => lost.push("every tool that it did not have to name".into()),
        }

        let mut server = seat.server();
        for entry in keys.entries() {
            if objection(entry, seat).is_some() {
                lost.push(format!("`{}`", entry.key));
                edit.remove(entry);
            } else if match entry.key.as_str() {
                "tools" => stays.is_none_or(|stays| stays.line != entry.line),
                "mcpServers" => !self.is_seen(entry, text) || server.take().is_none(),
                _ => false,
            } {
                edit.remove(entry);
            }
        }
        if let Some(entry) = server.as_ref().map(Server::claude_entry) {
            edit.insert(place, indented(&entry, column));
        }
        Shaped { text: edit.finish(), lost }
    }
}

impl Format for File {
    fn audit(&self, text: &str, seat: &Seat<'_>) -> Vec<Fault> {
        if seat.orchestrator {
            return Vec::new();
        }
        let mut faults = self.0.oddities.clone();
        self.tools_faults(text, seat, &mut faults);
        for entry in self.0.keys.entries() {
            if let Some(why) = objection(entry, seat) {
                let then =
                    if entry.key == "mcpServers" { "; `agentteams-ctl narrow` writes the right one" } else { "" };
                faults.push(Fault::new(entry.line, format!("`{}` {why}", entry.key), format!("remove the key{then}")));
            }
        }
        faults
    }

    fn narrow(&self, text: &str, agent: &Agent, seat: &Seat<'_>) -> Result<Shaped, Refusal> {
        let (head, body) = text.split_at(self.0.body);
        let head = format!("{}\n", head.trim_end_matches('\n'));
        let keys = if seat.orchestrator {
            Shaped { text: head, lost: Vec::new() }
        } else {
            self.narrow_keys(&head, agent, seat)
        };
        Ok(Shaped { text: keys.text + &seat.with_section(body)?, ..keys })
    }

    fn caveat(&self) -> Option<&'static str> {
        self.0.spilled.as_ref().map(|_| {
            "its description is not valid YAML, so Claude Code may not load it; indent the text below `description: |`"
        })
    }
}
