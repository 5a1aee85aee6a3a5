//! Follows a command line to every simple command that it would run.
//!
//! Each step gives the text that it is known to print, so that text counts as code exactly when it reaches something
//! that runs it: through a pipe, a substitution, a variable, or a file written earlier on the same line.

use std::collections::BTreeMap;

use brush_parser::ast::{
    AssignmentName, AssignmentValue, Command, CommandPrefixOrSuffixItem as Item, CompoundCommand, CompoundList,
    ExtendedTestExpr, IoFileRedirectKind, IoFileRedirectTarget, IoRedirect, RedirectList, SimpleCommand,
};

use super::syntax::{DEPTH, parse};
use super::{Class, Concern};

/// A longer value is not remembered, which keeps `a=$a$a; a=$a$a; …` small.
const VALUE_BYTES: usize = 4096;
const DISKS: [&str; 7] = ["/dev/sd", "/dev/hd", "/dev/vd", "/dev/xvd", "/dev/nvme", "/dev/mmcblk", "/dev/mapper/"];

/// The known output of something that raised no concern.
pub(super) type Printed = Result<String, Concern>;

#[derive(Default)]
pub(super) struct Shell {
    pub(super) variables: BTreeMap<String, String>,
    /// What the line has written to files and process substitutions.
    pub(super) files: BTreeMap<String, String>,
    depth: usize,
}

/// Where a command's standard input comes from and its output goes, if not along the pipeline.
#[derive(Default)]
struct Streams {
    input: Option<String>,
    file: Option<String>,
}

/// The first reason to ask before running `command`.
///
/// The parser recurses and backtracks. The usual deep shapes are turned away before it sees them, but unless the
/// command [`is_shallow`](super::is_shallow), give this a large stack and a time limit.
pub fn judge(command: &str) -> Option<Concern> {
    // The parser panics on some text, such as a number that overflows. That must not let the rest pass unchecked.
    std::panic::catch_unwind(|| Shell::default().script(command, "").err()).unwrap_or(Some(Concern::UNPARSED))
}

impl Shell {
    pub(super) fn deeper<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Concern>) -> Result<T, Concern> {
        self.depth += 1;
        let outcome = if self.depth > 4 * DEPTH { Err(Concern::TOO_DEEP) } else { work(self) };
        self.depth -= 1;
        outcome
    }

    pub(super) fn script(&mut self, text: &str, input: &str) -> Printed {
        self.lists(&parse(text)?, input)
    }

    /// For text that may not be shell at all.
    pub(super) fn script_if_it_parses(&mut self, text: &str) -> Printed {
        self.lists(&parse(text).unwrap_or_default(), "")
    }

    pub(super) fn remember(&mut self, name: &str, value: String) {
        match value.len() {
            ..=VALUE_BYTES => self.variables.insert(name.to_owned(), value),
            _ => self.variables.remove(name),
        };
    }

    /// What is known of a file's content.
    pub(super) fn file<'a>(&'a self, path: &str, input: &'a str) -> &'a str {
        match path {
            "-" | "/dev/stdin" => input,
            _ => self.files.get(path.trim_start_matches("./")).map_or("", String::as_str),
        }
    }

    pub(super) fn write(&mut self, path: &str, text: &str) {
        self.files.entry(path.trim_start_matches("./").to_owned()).or_default().push_str(text);
    }

    fn lists<'a>(&mut self, lists: impl IntoIterator<Item = &'a CompoundList>, input: &str) -> Printed {
        self.deeper(|shell| {
            let mut printed = String::new();
            for (_, pipeline) in lists.into_iter().flat_map(|list| &list.0).flat_map(|item| item.0.iter()) {
                let mut piped = None;
                for command in &pipeline.seq {
                    piped = Some(shell.command(command, piped.as_deref().unwrap_or(input))?);
                }
                printed.extend(piped);
            }
            Ok(printed)
        })
    }

    fn command(&mut self, command: &Command, input: &str) -> Printed {
        let mut streams = Streams::default();
        let printed = match command {
            Command::Simple(simple) => {
                let argv = self.simple(simple, &mut streams)?;
                self.call(&argv, streams.input.as_deref().unwrap_or(input))?
            }
            Command::Compound(compound, redirects) => {
                self.redirects(redirects, &mut streams)?;
                self.compound(compound, streams.input.as_deref().unwrap_or(input))?
            }
            Command::Function(function) => {
                self.redirects(&function.body.1, &mut streams)?;
                self.compound(&function.body.0, "").map(|_| String::new())?
            }
            Command::ExtendedTest(test, redirects) => {
                self.redirects(redirects, &mut streams)?;
                self.test(&test.expr).map(|()| String::new())?
            }
        };
        let Some(file) = streams.file else { return Ok(printed) };
        self.write(&file, &printed);
        Ok(String::new())
    }

    fn compound(&mut self, compound: &CompoundCommand, input: &str) -> Printed {
        match compound {
            CompoundCommand::BraceGroup(group) => self.lists([&group.list], input),
            CompoundCommand::Subshell(subshell) => self.lists([&subshell.list], input),
            CompoundCommand::Coprocess(coprocess) => self.command(&coprocess.body, ""),
            CompoundCommand::WhileClause(repeat) | CompoundCommand::UntilClause(repeat) => {
                self.lists([&repeat.0, &repeat.1.list], input)
            }
            // The parser takes `( (a) )` for arithmetic too.
            CompoundCommand::Arithmetic(sum) => {
                self.document(&sum.expr.value)?;
                self.script_if_it_parses(&sum.expr.value)
            }
            CompoundCommand::ArithmeticForClause(repeat) => {
                for sum in [&repeat.initializer, &repeat.condition, &repeat.updater].into_iter().flatten() {
                    self.document(&sum.value)?;
                }
                self.lists([&repeat.body.list], input)
            }
            CompoundCommand::ForClause(repeat) => {
                for value in repeat.values.iter().flatten() {
                    self.word(&value.value)?;
                }
                self.variables.remove(&repeat.variable_name);
                self.lists([&repeat.body.list], input)
            }
            CompoundCommand::CaseClause(case) => {
                for word in case.cases.iter().flat_map(|arm| &arm.patterns).chain([&case.value]) {
                    self.word(&word.value)?;
                }
                self.lists(case.cases.iter().flat_map(|arm| &arm.cmd), input)
            }
            CompoundCommand::IfClause(choice) => {
                let others = choice.elses.iter().flatten().flat_map(|arm| arm.condition.iter().chain([&arm.body]));
                self.lists([&choice.condition, &choice.then].into_iter().chain(others), input)
            }
        }
    }

    fn test(&mut self, test: &ExtendedTestExpr) -> Result<(), Concern> {
        match test {
            ExtendedTestExpr::And(left, right) | ExtendedTestExpr::Or(left, right) => {
                self.test(left).and_then(|()| self.test(right))
            }
            ExtendedTestExpr::Not(inner) | ExtendedTestExpr::Parenthesized(inner) => self.test(inner),
            ExtendedTestExpr::UnaryTest(_, word) => self.word(&word.value).map(drop),
            ExtendedTestExpr::BinaryTest(_, left, right) => {
                self.word(&left.value).and_then(|_| self.word(&right.value)).map(drop)
            }
        }
    }

    /// The command's words, once its assignments and redirections are taken out.
    fn simple(&mut self, command: &SimpleCommand, streams: &mut Streams) -> Result<Vec<String>, Concern> {
        let mut argv = Vec::new();
        for item in command.prefix.iter().flat_map(|prefix| &prefix.0) {
            self.item(item, &mut argv, streams)?;
        }
        if let Some(name) = &command.word_or_name {
            self.fields(&name.value, &mut argv)?;
        }
        for item in command.suffix.iter().flat_map(|suffix| &suffix.0) {
            self.item(item, &mut argv, streams)?;
        }
        Ok(argv)
    }

    fn item(&mut self, item: &Item, argv: &mut Vec<String>, streams: &mut Streams) -> Result<(), Concern> {
        match item {
            Item::AssignmentWord(assignment, whole) => {
                let value = match &assignment.value {
                    AssignmentValue::Scalar(value) => self.word(&value.value)?,
                    AssignmentValue::Array(values) => {
                        values.iter().map(|(_, value)| Ok(self.word(&value.value)? + " ")).collect::<Printed>()?
                    }
                };
                if !argv.is_empty() {
                    argv.push(format!("{}={value}", whole.value.split('=').next().unwrap_or_default()));
                }
                match &assignment.name {
                    AssignmentName::VariableName(name) => self.remember(name, value),
                    AssignmentName::ArrayElementName(_, index) => drop(self.document(index)?),
                }
            }
            Item::Word(word) => self.fields(&word.value, argv)?,
            Item::IoRedirect(redirect) => self.redirect(redirect, streams)?,
            Item::ProcessSubstitution(_, subshell) => {
                let printed = self.lists([&subshell.list], "")?;
                let name = format!("/dev/fd/{}", self.files.len() + 63);
                self.write(&name, &printed);
                argv.push(name);
            }
        }
        Ok(())
    }

    fn redirects(&mut self, redirects: &Option<RedirectList>, streams: &mut Streams) -> Result<(), Concern> {
        redirects.iter().flat_map(|list| &list.0).try_for_each(|redirect| self.redirect(redirect, streams))
    }

    fn redirect(&mut self, redirect: &IoRedirect, streams: &mut Streams) -> Result<(), Concern> {
        match redirect {
            IoRedirect::HereString(_, word) => streams.input = Some(self.word(&word.value)?),
            IoRedirect::HereDocument(_, here) if here.requires_expansion => {
                streams.input = Some(self.document(&here.doc.value)?);
            }
            IoRedirect::HereDocument(_, here) => streams.input = Some(here.doc.value.clone()),
            IoRedirect::File(_, kind, IoFileRedirectTarget::ProcessSubstitution(_, subshell)) => {
                let printed = self.lists([&subshell.list], "")?;
                if matches!(kind, IoFileRedirectKind::Read) {
                    streams.input = Some(printed);
                }
            }
            IoRedirect::File(_, IoFileRedirectKind::Read, IoFileRedirectTarget::Filename(path)) => {
                let path = self.word(&path.value)?;
                streams.input = Some(self.file(&path, "").to_owned());
            }
            IoRedirect::File(None | Some(1), _, IoFileRedirectTarget::Filename(path))
            | IoRedirect::OutputAndError(path, _) => {
                let path = streams.file.insert(self.word(&path.value)?);
                if DISKS.iter().any(|disk| path.starts_with(disk)) {
                    return Err(Concern::new(Class::Files, "overwrites a disk"));
                }
            }
            IoRedirect::File(_, _, IoFileRedirectTarget::Filename(word) | IoFileRedirectTarget::Duplicate(word)) => {
                self.word(&word.value)?;
            }
            IoRedirect::File(_, _, IoFileRedirectTarget::Fd(_)) => {}
        }
        Ok(())
    }
}
