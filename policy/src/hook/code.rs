//! Looks into the other languages on a command line: inline programs, SQL and API requests.

use std::collections::BTreeMap;

use super::args::{Args, fits};
use super::programs::{RUNS_UNSEEN, UNSEEN};
use super::shell::Shell;
use super::{Class, Concern};

struct Language {
    programs: &'static str,
    /// The options whose value is a program.
    inline: &'static str,
    /// Its other options that take a value.
    valued: &'static str,
    comment: &'static str,
}

const fn row(programs: &'static str, inline: &'static str, valued: &'static str, comment: &'static str) -> Language {
    Language { programs, inline, valued, comment }
}

const AWK: &str = "awk|gawk|mawk";
const LANGUAGES: [Language; 9] = [
    row("python|python2*|python3*|pypy*|ipython|py", "-c", "-m|-W|-X", "#"),
    row("node|nodejs|bun|deno|tsx|ts-node", "-e|--eval|-p|--print|-pe", "-r|--require|--import|--input-type", "//"),
    row("perl", "-e|-E", "-I|-M", "#"),
    row("ruby", "-e", "-I|-r", "#"),
    row("php", "-r", "-d", "//"),
    row("lua*|Rscript|julia", "-e", "", "#"),
    row("pwsh|powershell", "-c|-Command|-command", "", "#"),
    row("mongosh|mongo", "--eval", "--host|--port|-u|-p", "//"),
    row(AWK, "-e|--source", "-F|-v|-f", "#"),
];

// Names are matched with the dots before them, so `os.remove` is a deletion and `items.remove` is not.
const DELETES: &str = "unlink|*.unlink|*unlinkSync|rmdir|*.rmdir|*rmdirSync|*rmSync|*rmtree|*removedirs|*remove_tree|\
    os.remove|os.truncate|fs.truncate*|*.truncateSync|rm|*.rm|*.rm_r|*.rm_rf|*.rm_f|FileUtils.remove*|\
    File.delete|Dir.delete|Deno.remove*|fs.remove|fse.remove|*.removeSync|*.emptyDirSync|rimraf*|file.remove|Remove-Item";
const DROPS: &str = "*.dropDatabase|db.drop|*.deleteMany|*.deleteOne|*.delete_many|*.drop_all|*.flushall|*.flushdb";
const SPAWNS: &str = "system|*.system|exec|*.exec|*execSync|*execFile|*execFileSync|spawn|*.spawn|*spawnSync|*popen|\
    subprocess.*|sp.run|run|*.call|*check_call|*check_output|os.execv*|shell_exec|passthru|os.execute|Deno.Command";
const QUERIES: &str = "*.execute|*.executescript|*.exec_driver_sql|*.query|db.exec|db.run";
const MERGE_MUTATIONS: [&str; 4] =
    ["mergePullRequest", "enablePullRequestAutoMerge", "enqueuePullRequest", "pulls.merge("];
const OTHER_MUTATIONS: [&str; 5] = [
    "createBranchProtectionRule",
    "updateBranchProtectionRule",
    "deleteBranchProtectionRule",
    "deleteRef(",
    "deleteIssue(",
];

const DROPS_DATA: Concern = Concern::new(Class::Services, "drops or deletes data in a database");

#[derive(Clone, Copy, PartialEq)]
enum Token<'a> {
    Name(&'a str),
    /// The quote, and what is between.
    Text(char, &'a str),
    Mark(char),
}

/// Splits code into names, strings and marks, and drops comments. Good enough for all the languages here.
fn tokens<'a>(mut code: &'a str, comment: &'a str) -> impl Iterator<Item = Token<'a>> {
    let in_name = |c: char| c.is_alphanumeric() || "_.".contains(c);
    std::iter::from_fn(move || {
        code = code.trim_start_matches([' ', '\t', '\r']);
        let first = code.chars().next()?;
        let (token, length) = if code.starts_with(comment) {
            (Token::Mark(' '), code.find('\n').unwrap_or(code.len()))
        } else if comment != "#" && code.starts_with("/*") {
            (Token::Mark(' '), code.find("*/").map_or(code.len(), |at| at + 2))
        } else if code.starts_with("Remove-Item") {
            (Token::Name("Remove-Item"), "Remove-Item".len())
        } else if in_name(first) {
            let length = code.find(|c| !in_name(c)).unwrap_or(code.len());
            (Token::Name(&code[..length]), length)
        } else if "'\"`".contains(first) {
            let quote = &code[..if code.as_bytes().starts_with(&[first as u8; 3]) { 3 } else { 1 }];
            let body = &code[quote.len()..];
            let mut escaped = false;
            let end = body.char_indices().find(|&(at, c)| {
                let ends = !escaped && body[at..].starts_with(quote);
                escaped = !escaped && c == '\\';
                ends
            });
            let end = end.map_or(body.len(), |(at, _)| at);
            (Token::Text(first, &body[..end]), code.len().min(end + 2 * quote.len()))
        } else {
            (Token::Mark(first), first.len_utf8())
        };
        code = &code[length..];
        Some(token)
    })
}

/// Takes the strings among a call's arguments, up to its closing bracket or, without brackets, the statement's end.
fn strings<'a>(tokens: &[Token<'a>]) -> (Vec<&'a str>, usize) {
    let (mut found, mut depth) = (Vec::new(), 0);
    for (at, token) in tokens.iter().enumerate() {
        match token {
            Token::Mark('(' | '[') => depth += 1,
            Token::Mark(')' | ']') if depth > 1 => depth -= 1,
            Token::Mark(')' | ']') => return (found, at),
            Token::Mark(';' | '\n') if depth == 0 => return (found, at),
            Token::Text(_, text) => found.push(*text),
            _ => {}
        }
    }
    (found, tokens.len())
}

impl Shell {
    /// Judges the program that an interpreter is given, if `program` is one.
    pub(super) fn interpreter(&mut self, program: &str, words: &[String], input: &str) -> Result<(), Concern> {
        let Some(language) = LANGUAGES.iter().find(|it| fits(it.programs, program)) else { return Ok(()) };
        let valued = [language.inline, language.valued].join("|");
        let args = Args::new(words, &valued);
        let inline: Vec<_> = args.values(language.inline).collect();
        let code = match args.operands[..] {
            _ if !inline.is_empty() => inline.join("\n"),
            _ if args.has("-m|-f|--version") => return Ok(()),
            ["eval", code, ..] => code.to_owned(),
            [code, ..] if fits(AWK, program) => code.to_owned(),
            ["run", path, ..] | [path, ..] if !program.starts_with("mongo") => self.file(path, input).to_owned(),
            _ => input.to_owned(),
        };
        if code.trim_start().starts_with(UNSEEN) {
            return Err(RUNS_UNSEEN);
        }
        // Perl as a stream editor: the pattern and its replacement are text.
        if program == "perl" && fits("s/*|s#*|s{*|s!*", &code.replacen('|', "/", 1)) {
            return Ok(());
        }
        check_request(&code)?;
        self.inline(program, &code, &tokens(&code, language.comment).collect::<Vec<_>>())
    }

    fn inline(&mut self, program: &str, code: &str, tokens: &[Token]) -> Result<(), Concern> {
        let bare_calls = fits("perl|ruby|pwsh|powershell", program);
        let imports_remove = code.contains("from os import") || code.contains("__import__");
        // The end of the last call whose strings were taken, so that none is read twice.
        let mut read_to = 0;
        let mut variables = BTreeMap::new();
        for (at, token) in tokens.iter().enumerate() {
            let (before, after) = (at.checked_sub(1).map(|before| tokens[before]), &tokens[at + 1..]);
            let name = match *token {
                Token::Text('`', script) if fits("perl|ruby|php", program) => {
                    self.script_if_it_parses(script)?;
                    continue;
                }
                Token::Name(name) if after.first() == Some(&Token::Mark('=')) => {
                    variables.insert(name, &after[1..]);
                    continue;
                }
                // A name in `s/unlink/x/` or after `def` is no call.
                _ if matches!(before, Some(Token::Mark('/' | '$') | Token::Name("def" | "function"))) => continue,
                // `map(os.remove, paths)` deletes too.
                Token::Name(name) if name.contains('.') && fits(DELETES, name) => name,
                Token::Name(name) if bare_calls || after.first() == Some(&Token::Mark('(')) => name,
                _ => continue,
            };
            if fits(DELETES, name) || (imports_remove && fits("remove|.remove", name)) {
                return Err(Concern::new(Class::Files, "runs inline code that deletes files"));
            }
            if fits(DROPS, name) || (program.starts_with("mongo") && fits("*.drop|*.remove", name)) {
                return Err(DROPS_DATA);
            }
            let (spawns, queries) = (fits(SPAWNS, name), fits(QUERIES, name));
            if at >= read_to && (spawns || queries) {
                let (mut texts, length) = strings(after);
                read_to = at + length;
                if let [Token::Mark('('), Token::Name(first), ..] = after
                    && let Some(value) = variables.remove(first)
                {
                    texts = strings(value).0;
                }
                match texts[..] {
                    _ if queries => texts.into_iter().take(1).try_for_each(check_sql)?,
                    [script, ..] if script.contains(' ') => drop(self.script_if_it_parses(script)?),
                    _ => drop(self.call(&texts.into_iter().map(str::to_owned).collect::<Vec<_>>(), "")?),
                }
            }
        }
        Ok(())
    }
}

/// `DROP …`, `TRUNCATE …` and `DELETE FROM`, outside strings and comments.
pub(super) fn check_sql(text: &str) -> Result<(), Concern> {
    let tokens: Vec<_> = tokens(text, "--").filter(|token| !matches!(token, Token::Mark(' ' | '\n'))).collect();
    let destroys = |at: usize| match tokens[at..] {
        [Token::Name(verb), Token::Name(next), ..] if fits("DELETE", verb) && fits("FROM", next) => true,
        [Token::Name(verb), Token::Name(_), Token::Name(next), ..] if fits("DELETE", verb) => fits("FROM", next),
        // `GRANT DROP ON` and `DROP NOT NULL` lose no data.
        [Token::Name(verb), Token::Name(next), ..] => {
            fits("DROP|TRUNCATE", verb) && !fits("ON|NOT|DEFAULT|FROM|AS", next)
        }
        [Token::Name(verb), Token::Text(..) | Token::Mark('$'), ..] => fits("TRUNCATE", verb),
        _ => false,
    };
    if (0..tokens.len()).any(destroys) { Err(DROPS_DATA) } else { Ok(()) }
}

/// The paths and mutations of GitHub's and GitLab's APIs that merge, and the mutations that unprotect or delete.
pub(super) fn check_request(text: &str) -> Result<(), Concern> {
    let is_merge_path = |(at, _): (usize, &str)| {
        let collection = text[..at].rsplit_once('/').map(|(collection, _number)| collection);
        collection.is_some_and(|it| it.ends_with("pulls") || it.ends_with("merge_requests"))
            && !text[at + "/merge".len()..].starts_with(|c: char| c.is_alphanumeric() || c == '_')
    };
    if text.match_indices("/merge").any(is_merge_path) || MERGE_MUTATIONS.iter().any(|name| text.contains(name)) {
        return Err(Concern::new(Class::Merges, "merges a pull request"));
    }
    if OTHER_MUTATIONS.iter().any(|name| text.contains(name)) {
        return Err(Concern::new(Class::Services, "deletes on GitHub or changes branch protection"));
    }
    Ok(())
}
