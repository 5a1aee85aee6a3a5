//! Codex roles.

use toml_edit::{Document, DocumentMut, Item, Value};

use super::lines::line_at;
use super::{Agent, Fault, Format, Read, Seat, Shaped};
use crate::{Refusal, refusal};

const INSTRUCTIONS: &str = "developer_instructions";

struct Role(Document<String>);

pub(super) fn read(path: &str, text: &str) -> Read {
    let role = Role(Document::parse(text.to_owned()).map_err(|error| {
        let line = line_at(text, error.span().map_or(0, |span| span.start));
        Fault::new(line, format!("the TOML cannot be read ({})", error.message().trim()), "correct it")
    })?);
    let mode = role.text("sandbox_mode");
    let tools = [("read", true), ("search", true), ("edit", mode != Some("read-only")), ("execute", role.has_shell())];
    let agent = Agent {
        name: role.text("name").unwrap_or(super::stem(path)).trim().into(),
        description: role.text("description").unwrap_or_default().into(),
        prompt: role.text(INSTRUCTIONS).unwrap_or_default().trim_matches('\n').into(),
        model: role.text("model").map(String::from),
        tools: mode.map(|_| tools.iter().filter(|(_, held)| *held).map(|(tool, _)| tool.to_string()).collect()),
    };
    Ok(Some((agent, Box::new(role))))
}

impl Role {
    fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    fn shell_tool(&self) -> Option<&Item> {
        self.0.get("features")?.get("shell_tool")
    }

    fn has_shell(&self) -> bool {
        self.shell_tool().and_then(Item::as_bool) != Some(false)
    }

    /// The instructions with their section. What they said before stays as it was spelt.
    fn instructions(&self, text: &str, seat: &Seat<'_>) -> Result<Option<Value>, Refusal> {
        let old = self.text(INSTRUCTIONS).unwrap_or_default();
        let new = seat.with_section(old)?;
        let extended = || {
            let written = &text[self.0.get(INSTRUCTIONS)?.span()?];
            let (open, quotes) = written.split_at_checked(written.len().checked_sub(3)?)?;
            let value: Value = format!("{open}{}{quotes}", new.strip_prefix(old)?).parse().ok()?;
            (value.as_str() == Some(&new)).then_some(value)
        };
        Ok((new != old).then(|| extended().unwrap_or_else(|| new.as_str().into())))
    }
}

/// Sets a value, keeping the spaces and the comment around the old one.
fn set(item: &mut Item, mut value: Value) {
    if let Some(old) = item.as_value() {
        *value.decor_mut() = old.decor().clone();
    }
    *item = value.into();
}

impl Format for Role {
    fn audit(&self, text: &str, seat: &Seat<'_>) -> Vec<Fault> {
        if seat.orchestrator {
            return Vec::new();
        }
        let line = |span: Option<std::ops::Range<usize>>| line_at(text, span.map_or(0, |span| span.start));
        let key_line = |key| line(self.0.key(key).and_then(|key| key.span()));
        let mut faults = Vec::new();
        if self.text("sandbox_mode") != Some("read-only") {
            let fix = "write `sandbox_mode = \"read-only\"`";
            faults.push(Fault::new(key_line("sandbox_mode"), "`sandbox_mode` is not \"read-only\"", fix));
        }
        if self.has_shell() {
            let (message, fix) = ("the role has a shell", "write `shell_tool = false` under `[features]`");
            faults.push(Fault::new(line(self.shell_tool().and_then(Item::span)), message, fix));
        }
        if self.0.contains_key("mcp_servers") {
            let fix = "remove them; `agentteams-ctl launch codex` passes the runner's server";
            faults.push(Fault::new(key_line("mcp_servers"), "`mcp_servers` gives tools that cannot be judged", fix));
        }
        faults
    }

    fn narrow(&self, text: &str, _: &Agent, seat: &Seat<'_>) -> Result<Shaped, Refusal> {
        let (mut role, mut lost): (DocumentMut, _) = (self.0.clone().into_mut(), Vec::new());
        if let Some(instructions) = self.instructions(text, seat)? {
            set(&mut role[INSTRUCTIONS], instructions);
        }
        if !seat.orchestrator {
            if self.text("sandbox_mode") != Some("read-only") {
                lost.push(self.text("sandbox_mode").unwrap_or("the parent's sandbox mode").into());
                set(&mut role["sandbox_mode"], "read-only".into());
            }
            if let Some(servers) = role.remove("mcp_servers") {
                let names = servers.as_table_like().into_iter().flat_map(|table| table.iter());
                lost.extend(names.map(|(name, _)| format!("the server {name}")));
            }
            if self.has_shell() {
                lost.push("the shell".into());
                let features = role.entry("features").or_insert_with(toml_edit::table).get_mut("shell_tool");
                set(features.ok_or_else(|| refusal!("`features` is not a table; remove it"))?, false.into());
            }
        }
        Ok(Shaped { text: role.to_string(), lost })
    }
}
