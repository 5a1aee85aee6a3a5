//! Goose recipes.

use saphyr_parser::ScalarStyle;

use super::lines::{Edit, indent_of, indented, line_at};
use super::server::{NAME, READ_NAME, Server};
use super::yaml::{self, Document, Entry, Kind, Node};
use super::{Agent, Fault, Format, Read, Seat, Shaped, template};
use crate::{Refusal, Tool, refuse, text};

/// The tools of `developer` that only read. An allow list needs some name, since an empty one allows all.
const DEVELOPER_READS: [&str; 3] = ["tree", "read_image", "__none__"];
const DEVELOPER: &str = "- type: builtin\n  name: developer\n";
const NARROW: &str = "`agentteams-ctl narrow` gives the agent the runner's tools in its place";

struct Recipe(Document);

/// `None` for data that lies among the recipes.
pub(super) fn read(path: &str, text: &str) -> Read {
    let is_listed = path.ends_with(".yaml") && path.matches('/').count() <= 2;
    if !is_listed && !(text.contains("title") && (text.contains("instructions") || text.contains("prompt"))) {
        return Ok(None);
    }
    if let Some(at) = text.find(['\u{85}', '\u{2028}', '\u{2029}']) {
        let message = "it has a Unicode line separator, at which Goose starts a new line and editors do not";
        return Err(Fault::new(line_at(text, at), message, "replace it with a line feed"));
    }
    let recipe = Recipe(yaml::parse_loosely(text)?);
    let keys = recipe.keys();
    if !matches!(keys.kind, Kind::Map(_)) {
        return Err(Fault::new(keys.line, "it is not a recipe", "give it a title, a description and instructions"));
    }
    let texts: Vec<_> =
        ["instructions", "prompt"].iter().filter_map(|key| keys.text_at(key)).map(str::trim_end).collect();
    let agent = Agent {
        name: name_of(path).into(),
        description: keys.text_at("description").or(keys.text_at("title")).unwrap_or_default().trim().into(),
        prompt: texts.join("\n\n"),
        model: keys.get("settings").and_then(|settings| settings.value.text_at("goose_model")).map(String::from),
        tools: recipe.extensions().map(|entry| entry.value.items().iter().flat_map(tools_of).collect()),
    };
    Ok(Some((agent, Box::new(recipe))))
}

/// Goose knows a recipe by its file's name, or by its folder's if the file is `recipe.yaml`.
fn name_of(path: &str) -> &str {
    match (super::stem(path), path.rsplit('/').nth(1)) {
        ("recipe", Some(folder)) if folder != "recipes" => folder,
        (stem, _) => stem,
    }
}

fn name(extension: &Node) -> &str {
    extension.text_at("name").or(extension.text()).unwrap_or("an extension without a name")
}

/// Empty if all of the extension's tools are available.
fn available(extension: &Node) -> Vec<&str> {
    extension.get("available_tools").map(|entry| entry.value.texts()).unwrap_or_default()
}

fn tools_of(extension: &Node) -> Vec<String> {
    match &available(extension)[..] {
        [] => vec![name(extension).into()],
        tools => tools.iter().map(|tool| format!("{}__{tool}", name(extension))).collect(),
    }
}

/// Goose compares the names of extensions without case or spaces.
fn is_summon(extension: &Node) -> bool {
    name(extension).replace(char::is_whitespace, "").eq_ignore_ascii_case("summon")
}

fn objection(extension: &Node, all: &[Node], seat: &Seat<'_>) -> Option<String> {
    let (name, tools, kind) = (name(extension), available(extension), extension.text_at("type"));
    let is_ours = |server: Server| server.is_goose_item(extension, seat.path);
    let why = match name {
        _ if is_summon(extension) => "starts delegates, which inherit the tools of this recipe",
        _ if seat.orchestrator => return None,
        _ if extension.json().is_null() => "has a key twice",
        "developer" | "analyze" | "todo" if !matches!(kind, Some("builtin" | "platform")) => {
            "is a built-in name with another type"
        }
        _ if tools.is_empty() && extension.get("available_tools").is_some() => {
            "has an empty `available_tools`, which means all of its tools"
        }
        "developer" if tools.is_empty() => "gives write, edit and shell",
        "developer" => {
            let writing: Vec<_> = tools.iter().filter(|tool| !DEVELOPER_READS.contains(tool)).collect();
            if !writing.is_empty() {
                return Some(format!("`developer` gives {}", text::list(writing)));
            }
            if kind == Some("platform") || all.iter().any(|other| self::name(other) == "analyze") {
                return None;
            }
            "brings `analyze`, which is left on and reads outside the project"
        }
        "analyze" if tools.is_empty() || tools.contains(&"analyze") => "is left on, and reads outside the project",
        "analyze" | "todo" => return None,
        NAME if seat.server().is_some_and(is_ours) => return None,
        READ_NAME if is_ours(Server::reading(seat.slug)) => return None,
        NAME | READ_NAME => "is not exactly the runner's entry for this agent's mcp_grants",
        _ => "is not known to be read-only",
    };
    Some(format!("`{name}` {why}"))
}

impl Recipe {
    /// Goose Desktop saves a recipe below the key `recipe`, and then only that counts.
    fn keys(&self) -> &Node {
        self.0.root.get("recipe").map_or(&self.0.root, |nested| &nested.value)
    }

    fn extensions(&self) -> Option<&Entry> {
        self.keys().get("extensions").filter(|entry| matches!(entry.value.kind, Kind::List(_)))
    }

    /// The new `extensions` key, unless the old one can stay.
    fn narrow_extensions(&self, edit: &Edit<'_>, seat: &Seat<'_>, lost: &mut Vec<String>) -> Option<String> {
        let old = self.extensions();
        let all = old.map_or(&[][..], |entry| entry.value.items());
        let mut kept: Vec<_> = all.iter().filter(|item| objection(item, all, seat).is_none()).collect();
        if !seat.orchestrator && !kept.iter().any(|item| name(item) == "analyze") {
            kept.retain(|item| name(item) != "developer" || item.text_at("type") == Some("platform"));
        }
        let dropped = all.iter().filter(|item| !kept.iter().any(|kept| std::ptr::eq(*kept, *item)));
        lost.extend(dropped.map(|item| name(item).to_owned()));
        let mut added = Vec::new();
        if old.is_none() {
            lost.push("Goose's default extensions".into());
            added.extend(seat.orchestrator.then(|| DEVELOPER.to_owned()));
        }
        if !seat.orchestrator {
            let reads = seat.manifest.brief.tools(seat.slug).contains(&Tool::ReadFile);
            let servers = seat.server().into_iter().chain((!reads).then(|| Server::reading(seat.slug)));
            let missing = servers.filter(|server| !kept.iter().any(|item| name(item) == server.name));
            added.extend(missing.map(|server| server.goose_item(seat.path)));
        }
        if kept.len() == all.len() && added.is_empty() {
            return None;
        }
        let column = self.keys().entries()[0].column;
        let first_dash = old.zip(all.first()).map(|(old, first)| (old.line, edit.item_span(first.line).start));
        let dash = first_dash.filter(|(key, dash)| key < dash).map(|(_, dash)| indent_of(edit.line(dash)));
        let depth = dash.unwrap_or(column + 2);
        let kept = kept.iter().map(|item| match dash {
            Some(_) => indented(&edit.text(edit.item_span(item.line)), 0),
            None => indented(&format!("- {}", flow(item)), depth),
        });
        let items: String = kept.chain(added.iter().map(|item| indented(item, depth))).collect();
        Some(indented(if items.is_empty() { "extensions: []" } else { "extensions:" }, column) + &items)
    }

    fn add_section(&self, edit: &mut Edit<'_>, end: usize, seat: &Seat<'_>) -> Result<(), Refusal> {
        let entry = self.keys().get("instructions");
        let old = entry.and_then(|entry| entry.value.text()).unwrap_or_default();
        let new = seat.with_section(old)?;
        if new == old {
            return Ok(());
        }
        let whole = indented(&yaml::block("instructions", &new), self.keys().entries()[0].column);
        let Some(entry) = entry else {
            edit.insert(end, whole);
            return Ok(());
        };
        let span = edit.span(entry);
        let first = span.clone().skip(1).map(|number| edit.line(number)).find(|line| !line.trim().is_empty());
        // With `|2` the first line may lie deeper than the block.
        let extra = old.lines().find(|line| !line.trim().is_empty()).map_or(0, indent_of);
        match (&entry.value.kind, new.strip_prefix(old.trim_end_matches('\n')), first) {
            (Kind::Text(_, style @ (ScalarStyle::Literal | ScalarStyle::Folded)), Some(added), Some(first)) => {
                // A folded block drops one line feed of each run.
                let folded = added.replace('\n', "\n\n");
                let added = if *style == ScalarStyle::Folded { folded.trim_end() } else { added };
                edit.insert(span.end, indented(&added[1..], indent_of(first).saturating_sub(extra)));
            }
            _ => edit.replace(span, whole),
        }
        Ok(())
    }
}

/// A node on one line. Unquoted scalars stay so, because they may be numbers.
fn flow(node: &Node) -> String {
    let joined = |parts: Vec<String>| parts.join(", ");
    match &node.kind {
        Kind::Null => "null".into(),
        Kind::Text(text, ScalarStyle::Plain) => text.clone(),
        Kind::Text(text, _) => yaml::quoted(text),
        Kind::List(items) => format!("[{}]", joined(items.iter().map(flow).collect())),
        Kind::Map(entries) => {
            format!("{{ {} }}", joined(entries.iter().map(|it| format!("{}: {}", it.key, flow(&it.value))).collect()))
        }
    }
}

impl Format for Recipe {
    fn audit(&self, text: &str, seat: &Seat<'_>) -> Vec<Fault> {
        let (keys, mut faults) = (self.keys(), self.0.oddities.clone());
        let mut fault = |line, message: &str, fix: &str| faults.push(Fault::new(line, message, fix));
        for entry in keys.all("extensions").skip(1).chain(self.0.root.all("recipe").skip(1)) {
            fault(entry.line, &format!("`{}` is given twice", entry.key), "keep one of them");
        }
        for entry in keys.all("sub_recipes").filter(|entry| !matches!(entry.value.kind, Kind::Null)) {
            let message = "`sub_recipes` starts delegates, which inherit the tools of this recipe";
            fault(entry.line, message, "remove the key, and start each agent with its own `goose run --recipe`");
        }
        let parameters = keys.get("parameters").map_or(&[][..], |entry| entry.value.items());
        for parameter in parameters.iter().filter(|it| it.text_at("default").is_some_and(template::starts_key)) {
            fault(parameter.line, "a parameter's default can add a key to the recipe", "give it a default of one line");
        }
        let Some(extensions) = self.extensions() else {
            let message =
                "there is no `extensions` list, so Goose gives its default ones, with shell, write and summon";
            fault(keys.line, message, "list the extensions; `agentteams-ctl narrow` does");
            return faults;
        };
        let all = extensions.value.items();
        for (extension, why) in all.iter().filter_map(|item| Some((item, objection(item, all, seat)?))) {
            let fix = if seat.orchestrator { "remove it".into() } else { format!("remove it; {NARROW}") };
            fault(extension.line, &why, &fix);
        }
        if !seat.orchestrator {
            faults.extend(template::faults(text, &Edit::of(text).span(extensions)));
        }
        faults
    }

    fn narrow(&self, text: &str, _: &Agent, seat: &Seat<'_>) -> Result<Shaped, Refusal> {
        let (keys, mut edit, mut lost) = (self.keys(), Edit::of(text), Vec::new());
        let Some(last) = keys.entries().last().filter(|last| indent_of(edit.line(last.line)) == last.column) else {
            refuse!("it is not written with one key a line; save it as ordinary YAML");
        };
        if seat.path.ends_with(".json") {
            refuse!("only YAML recipes can be narrowed; save it as YAML");
        }
        let end = edit.span(last).end;
        self.add_section(&mut edit, end, seat)?;
        for entry in keys.all("sub_recipes") {
            lost.push("`sub_recipes`".into());
            edit.remove(entry);
        }
        let current = keys.get("extensions");
        for repeated in keys.all("extensions").filter(|entry| current.is_some_and(|it| it.line != entry.line)) {
            edit.remove(repeated);
        }
        if let Some(new) = self.narrow_extensions(&edit, seat, &mut lost) {
            edit.replace(current.map_or(end..end, |entry| edit.span(entry)), new);
        }
        Ok(Shaped { text: edit.finish(), lost })
    }

    fn caveat(&self) -> Option<&'static str> {
        self.keys().get("retry").map(|_| "Goose itself runs the shell commands under `retry`, outside the runner")
    }
}
