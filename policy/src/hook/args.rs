//! A command's options and operands, and the patterns with which the tables describe them.

/// Whether `word` fits one of the choices in `a|b|c`. A `*` at either end of one stands for any text.
/// Case matters only between two stars.
pub(super) fn fits(choices: &str, word: &str) -> bool {
    let word = word.as_bytes();
    choices.as_bytes().split(|byte| *byte == b'|').any(|choice| match choice {
        [b'*', middle @ .., b'*'] => memchr::memmem::find(word, middle).is_some(),
        [b'*', end @ ..] => word.len().checked_sub(end.len()).is_some_and(|at| word[at..].eq_ignore_ascii_case(end)),
        [start @ .., b'*'] => word.get(..start.len()).is_some_and(|part| part.eq_ignore_ascii_case(start)),
        _ => word.eq_ignore_ascii_case(choice),
    })
}

#[derive(Default)]
pub(super) struct Args<'a> {
    /// Each option without its dashes, and its value. `-rf` is there as `r`, `f` and, for programs that mean it so, `rf`.
    options: Vec<(&'a str, &'a str)>,
    pub(super) operands: Vec<&'a str>,
    /// Whether an operand follows `--`.
    separated: bool,
}

impl<'a> Args<'a> {
    /// Reads options wherever they stand. `valued` lists those that take a value, as in `-C|--git-dir`.
    pub(super) fn new(mut words: &'a [String], valued: &str) -> Self {
        let mut args = Self::default();
        while let [operand, rest @ ..] = args.read_options(words, valued) {
            args.operands.push(operand);
            words = rest;
        }
        args
    }

    /// Reads the options before the first operand, and gives the words from there on.
    pub(super) fn leading(words: &'a [String], valued: &str) -> (Self, &'a [String]) {
        let mut args = Self::default();
        let rest = args.read_options(words, valued);
        (args, rest)
    }

    fn read_options(&mut self, mut words: &'a [String], valued: &str) -> &'a [String] {
        let takes_value = |name| valued.split('|').any(|option| option.trim_start_matches('-') == name);
        while let [word, rest @ ..] = words
            && !self.separated
            && let Some(body) = word.strip_prefix('-').filter(|body| !body.is_empty())
        {
            words = rest;
            let (name, mut attached) = body.split_once('=').map_or((body, None), |(name, value)| (name, Some(value)));
            let mut name = name.trim_start_matches('-');
            if body == "-" {
                self.separated = !rest.is_empty();
                continue;
            }
            let is_one_option = body.starts_with('-') || (name.len() > 1 && takes_value(name));
            if !is_one_option {
                for (at, letter) in name.match_indices(|_| true) {
                    if takes_value(letter) {
                        (name, attached) = (letter, Some(&body[at + letter.len()..]).filter(|it| !it.is_empty()));
                        break;
                    }
                    self.options.push((letter, ""));
                }
            }
            if let (None, true, [value, rest @ ..]) = (attached, !name.is_empty() && takes_value(name), words) {
                (attached, words) = (Some(value.as_str()), rest);
            }
            self.options.push((name, attached.unwrap_or_default()));
        }
        words
    }

    /// The values of the options in `-f|--force`. A long option also counts when it is cut short, as git allows.
    pub(super) fn values(&self, names: &str) -> impl Iterator<Item = &'a str> {
        let is = move |given: &str| {
            names.split('|').any(|name| match name.strip_prefix("--") {
                Some(long) => long == given || (given.len() > 2 && long.starts_with(given)),
                None => name.get(1..) == Some(given),
            })
        };
        self.options.iter().filter(move |(given, _)| is(given)).map(|(_, value)| *value)
    }

    pub(super) fn has(&self, names: &str) -> bool {
        self.values(names).next().is_some()
    }

    /// Whether every term of a pattern holds. `rules.rs` explains the terms.
    pub(super) fn fit(&self, pattern: &str) -> bool {
        let mut operands = self.operands.iter();
        pattern.split_whitespace().all(|term| {
            let (negated, term) = term.strip_prefix('!').map_or((false, term), |term| (true, term));
            let holds = match (term.strip_prefix('~'), term.split_once('=')) {
                (Some(choices), _) => operands.clone().any(|operand| fits(choices, operand)),
                _ if term == "--" => self.separated,
                _ if !term.starts_with('-') => operands.next().is_some_and(|operand| fits(term, operand)),
                (_, Some((names, choices))) => self.values(names).any(|value| fits(choices, value)),
                (_, None) => self.has(term),
            };
            holds != negated
        })
    }
}
