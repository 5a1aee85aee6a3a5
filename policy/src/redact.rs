//! Copies of configuration files that commands need, without the credentials in them.

use toml_edit::{DocumentMut, Item, TableLike};

/// The sections of a git configuration that decide how a repository is read. All others are left out.
const GIT_SECTIONS: [&str; 12] = [
    "core",
    "extensions",
    "index",
    "feature",
    "remote",
    "branch",
    "submodule",
    "user",
    "diff",
    "status",
    "log",
    "filter",
];

/// A key that has one of these in its name may hold a secret, or a command line with one.
const TELLING_WORDS: [&str; 9] = ["token", "pass", "secret", "credential", "auth", "key", "header", "command", "proxy"];

/// Any other argument of a filter may be a secret: filters are used to encrypt files, and to blank passwords in them.
const FILTER_ARGUMENTS: [&str; 8] = ["clean", "smudge", "filter-process", "--", "--skip", "%f", "-m", "nbstripout"];

/// `required` is not kept, so that git still works where the filter does not.
fn is_plain_filter(line: &str) -> bool {
    let Some((key, command)) = line.split_once('=') else { return false };
    let mut words = command.split_whitespace().map(|word| word.trim_matches('"'));
    ["clean", "smudge", "process"].contains(&key.trim())
        && words.next().is_some_and(|program| !program.contains('='))
        && words.all(|word| FILTER_ARGUMENTS.contains(&word))
}

fn may_be_secret(key: &str) -> bool {
    TELLING_WORDS.iter().any(|word| key.to_lowercase().contains(word))
}

/// `text` with the user, password and query taken out of the URL in it, if any.
fn plain_url(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once("://") else { return text.into() };
    let address = rest.rsplit_once('@').map_or(rest, |(_, address)| address);
    match address.split_once('?') {
        Some((path, query)) => format!("{scheme}://{path}{}", if query.contains('"') { "\"" } else { "" }),
        None => format!("{scheme}://{address}"),
    }
}

/// The line up to its comment.
fn uncommented(line: &str) -> &str {
    let (mut quoted, mut escaped) = (false, false);
    let end = line.find(|c| {
        quoted ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        !quoted && matches!(c, '#' | ';')
    });
    line[..end.unwrap_or(line.len())].trim()
}

pub fn git_config(text: &str) -> String {
    let joined = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace("\\\n", "");
    let (mut kept, mut keeping, mut in_filter) = (String::new(), false, false);
    for mut line in joined.lines().map(uncommented) {
        if let Some(header) = line.strip_prefix('[') {
            let (name, rest) = header.split_once("\"]").map_or_else(
                || header.split_once(']').map_or((String::new(), ""), |(name, rest)| (name.into(), rest)),
                |(name, rest)| (format!("{name}\""), rest),
            );
            let section = name.split([' ', '\t', '.']).next().unwrap_or_default().to_lowercase();
            keeping = GIT_SECTIONS.contains(&section.as_str());
            in_filter = section == "filter";
            if keeping {
                kept += &format!("[{}]\n", plain_url(&name));
            }
            line = rest.trim();
        }
        let is_plain =
            if in_filter { is_plain_filter(line) } else { !may_be_secret(line.split('=').next().unwrap_or(line)) };
        if keeping && !line.is_empty() && is_plain {
            kept += &format!("\t{}\n", plain_url(line));
        }
    }
    kept
}

/// `None` if it is not TOML, and so cannot be cleaned.
pub fn cargo_config(text: &str) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    clean_table(document.as_table_mut(), &[]);
    document.set_trailing("");
    Some(document.to_string())
}

/// `above` holds the keys that lead to the table.
fn clean_table(table: &mut dyn TableLike, above: &[&str]) {
    // Here a key is the name of a mirror or a crate, such as `rsproxy` or `oauth2`.
    let holds_names = matches!(above, ["source" | "registries" | "patch"] | ["patch", _]);
    let is_secret = |key: &str, item: &Item| {
        if holds_names && item.is_table_like() { plain_url(key) != key } else { may_be_secret(key) }
    };
    let secret: Vec<_> =
        table.iter().filter(|(key, item)| is_secret(key, item)).map(|(key, _)| key.to_owned()).collect();
    secret.iter().for_each(|key| drop(table.remove(key)));
    // Comments go too: an old token is often kept in one.
    table.fmt();
    for (key, item) in table.iter_mut() {
        if let Some(section) = item.as_table_mut() {
            section.decor_mut().clear();
        }
        if let Some(url) = item.as_str().map(plain_url) {
            *item = toml_edit::value(url);
        } else if let Some(inner) = item.as_table_like_mut() {
            clean_table(inner, &[above, &[key.get()]].concat());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_git_configuration_keeps_its_shape_and_loses_its_secrets() {
        let text = "\u{feff}[core]\r\n bare = false # SECRET\n sshCommand = sshpass -p SECRET ssh\n\
            [remote \"origin\"] url = https://me:SEC\\\nRET@example.com/a.git\n pushurl = \"https://example.com/a?t=SECRET\"\n\
            [http \"https://example.com/\"]\n extraheader = AUTHORIZATION: SECRET\n\
            [url \"https://SECRET@example.com/\"]\n insteadOf = x\n[github]\n oauth = SECRET\n[branch \"a#]\"]\n remote = origin";
        let kept = "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = https://example.com/a.git\n\
            \tpushurl = \"https://example.com/a\"\n[branch \"a#]\"]\n\tremote = origin\n";
        assert_eq!(git_config(text), kept);
    }

    #[test]
    fn a_cargo_configuration_keeps_its_sources() {
        let text = "# SECRET\n[registries.own] # SECRET\n# SECRET\nindex = \"sparse+https://me:SECRET@example.com/\" # SECRET\n\
            token = \"SECRET\"\n[env]\nAPI_KEY = { value = \"SECRET\" }\n[build]\njobs = 2 # SECRET\n# SECRET";
        let kept = cargo_config(text).unwrap();
        assert!(kept.contains("sparse+https://example.com/") && kept.contains("jobs = 2"), "{kept}");
        assert!(!kept.contains("SECRET"), "{kept}");
    }
}
