//! Judges one simple command: by the tables, and by what it does with the text that it is given.

use super::args::{Args, fits};
use super::shell::{Printed, Shell};
use super::wrappers::{self, Inner};
use super::{Class, Concern, code, rules, word};

/// Stands for text that nobody has seen: a download, or something decoded.
pub(super) const UNSEEN: &str = "\u{fffc}";
pub(super) const RUNS_UNSEEN: Concern =
    Concern::new(Class::Host, "runs downloaded or decoded text that nobody has seen");

const SHELLS: &str = "sh|bash|zsh|dash|ksh|ash|mksh|fish|csh|tcsh|$SHELL|$BASH";
const ESCALATORS: &str = "sudo|sudoedit|doas|su|pkexec|run0|runuser";
const DOWNLOADERS: &str = "curl|wget|wget2|fetch|http|https|xh|aria2c|lynx|nc|ncat";
const DATABASE_CLIENTS: &str = "psql|pgcli|mysql|mariadb|mycli|mysqlsh|sqlite3|sqlite|litecli|sqlite-utils|duckdb|sqlcmd|\
    sqlplus|usql|clickhouse|clickhouse-client|cockroach|cqlsh|snowsql|snow|trino|bq|turso|wrangler|prisma|supabase";
/// Their arguments are only ever text, so a URL among them is not requested.
const TEXT_TOOLS: &str = "echo|printf|grep|egrep|rg|ag|sed|git|gh|jq|test|[|export|local|declare|open|xdg-open";

impl Shell {
    pub(super) fn call(&mut self, argv: &[String], input: &str) -> Printed {
        let Some((path, words)) = argv.split_first() else { return Ok(String::new()) };
        self.deeper(|shell| shell.program(path, words, input)).map_err(|mut concern| {
            if !path.contains(UNSEEN) {
                concern.command.get_or_insert_with(|| argv.join(" ").replace(UNSEEN, "…"));
            }
            concern
        })
    }

    fn program(&mut self, path: &str, words: &[String], input: &str) -> Printed {
        // `npx rimraf@5` names a version.
        let program = path.rsplit('/').next().and_then(|name| name.split('@').next()).unwrap_or(path);
        let is = |programs| fits(programs, program);
        if path.starts_with(UNSEEN) {
            return Err(RUNS_UNSEEN);
        }
        if is(ESCALATORS) {
            return Err(Concern::new(Class::Host, "runs with another user's rights"));
        }
        if is("which|type") || (program == "command" && Args::leading(words, "").0.has("-v|-V")) {
            return Ok(words.last().map(|name| format!("{name}\n")).unwrap_or_default());
        }
        if is(SHELLS) {
            return self.shell(words, input);
        }
        // An unknown variable in front is most often an optional wrapper, such as `$SUDO`.
        if program.starts_with('$') && !path.contains('/') {
            return self.call(words, input);
        }
        match wrappers::peel(program, words) {
            Some(Inner::Argv(argv)) => return self.call(argv, input),
            Some(Inner::Script(script)) => return self.script(&script, input),
            Some(Inner::Login) => return self.script(input, ""),
            None => rules::check(program, words)?,
        }
        let is_api = is("gh|glab|hub") && words.iter().take(5).any(|word| word == "api");
        if is_api || is(DOWNLOADERS) {
            return self.request(program, words, input);
        }
        if !is(TEXT_TOOLS) {
            words.iter().filter(|word| word.starts_with("http")).try_for_each(|url| code::check_request(url))?;
        }
        if is(DATABASE_CLIENTS) {
            self.given(words, input).try_for_each(code::check_sql)?;
        }
        match program {
            "find" | "gfind" | "bfs" => self.find(words)?,
            "source" | "." => return self.shell(words, input),
            _ if path.contains('/') && self.file(path, "").starts_with("#!") => self.executable(path)?,
            _ => self.interpreter(program, words, input)?,
        }
        Ok(self.printed(program, words, input))
    }

    fn request(&mut self, program: &str, words: &[String], input: &str) -> Printed {
        let is_comment = |text: &&str| text.starts_with("body=");
        self.given(words, input).filter(|text| !is_comment(text)).try_for_each(code::check_request)?;
        let output = if program == "curl" { "-o|--output" } else { "-O|--output-document" };
        let args = Args::new(words, output);
        let remote_names = args.operands.iter().filter_map(|url| Some(url.rsplit_once('/')?.1));
        let keeps_name = if program == "curl" { args.has("-O|--remote-name") } else { !args.has(output) };
        for path in args.values(output).chain(remote_names.filter(|_| keeps_name)) {
            self.write(path, UNSEEN);
        }
        Ok(format!("{UNSEEN}\n"))
    }

    /// The texts that a client is given: its arguments, the known files that they name, and its input.
    fn given<'a>(&'a self, words: &'a [String], input: &'a str) -> impl Iterator<Item = &'a str> {
        let value = |word: &'a String| match word.strip_prefix("--") {
            Some(comment) if comment.starts_with(' ') => word,
            Some(option) => option.split_once('=').map_or("", |(_, value)| value),
            None if word.starts_with('-') => word.get(2..).unwrap_or_default(),
            None => word,
        };
        let file = |text: &'a str| self.file(text.rsplit('@').next().unwrap_or(text), "");
        words.iter().map(value).flat_map(move |text| [text, file(text)]).chain([input])
    }

    fn shell(&mut self, words: &[String], input: &str) -> Printed {
        let (options, operands) = Args::leading(words, "-o|-O|--rcfile|--init-file");
        let script = match operands.first() {
            _ if options.has("-n|--version|--help") => return Ok(String::new()),
            Some(script) if options.has("-c|--command") => {
                for (number, value) in operands[1..].iter().enumerate() {
                    self.remember(&number.to_string(), value.clone());
                }
                self.remember("@", operands.get(2..).unwrap_or_default().join(" "));
                return self.script(script, input);
            }
            Some(path) if !options.has("-s") => self.file(path, input).to_owned(),
            _ => input.to_owned(),
        };
        self.script(&script, "")
    }

    /// A script that was written earlier on the line, and is now run by its name.
    fn executable(&mut self, path: &str) -> Result<(), Concern> {
        let first_line = self.file(path, "").lines().next().unwrap_or_default();
        let argv: Vec<_> = first_line[2..].split_whitespace().chain([path]).map(str::to_owned).collect();
        self.call(&argv, "").map(drop)
    }

    fn find(&mut self, words: &[String]) -> Result<(), Concern> {
        let mut rest = words;
        while let [word, after @ ..] = rest {
            rest = after;
            match word.as_str() {
                "-delete" => return Err(Concern::new(Class::Files, "deletes files")),
                "-name" | "-iname" | "-path" | "-regex" | "-printf" => rest = after.get(1..).unwrap_or_default(),
                "-exec" | "-execdir" | "-ok" | "-okdir" => {
                    let command;
                    (command, rest) = after.split_at(after.iter().take_while(|word| !fits(";|+", word)).count());
                    self.call(command, "")?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// What a harmless program is known to print.
    fn printed(&mut self, program: &str, words: &[String], input: &str) -> String {
        let lines = |separator| word::unescaped(&Args::leading(words, "").1.join(separator)) + "\n";
        match program {
            "echo" => lines(" "),
            "printf" => lines("\n"),
            "cat" => match &Args::new(words, "").operands[..] {
                [] => input.to_owned(),
                paths => paths.iter().map(|path| self.file(path, input)).collect(),
            },
            "tee" => {
                for path in Args::new(words, "").operands {
                    self.write(path, input);
                }
                input.to_owned()
            }
            "base64" | "base32" | "xxd" if Args::new(words, "").has("-d|-D|--decode|-r") => format!("{UNSEEN}\n"),
            _ if input.contains(UNSEEN) => format!("{UNSEEN}\n"),
            _ => String::new(),
        }
    }
}
