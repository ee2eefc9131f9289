//! Mistakes in an app file, and how they are shown.

use std::cell::RefCell;
use std::fmt;

use crate::passwords::Passwords;
use crate::{NamedFiles, conceal};

/// The most mistakes that are reported. Each costs a search of the file, and an alias can repeat one mistake many
/// times.
const MAX_PROBLEMS: usize = 100;

/// A line and a column, both from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub(crate) line: usize,
    pub(crate) column: usize,
}

/// An error in an app file, found by code that does not know its position. [`Node::accept`](crate::Node::accept) turns
/// it into a [`Problem`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    pub message: String,
    /// What to write instead. It may be empty.
    pub help: String,
}

impl Mistake {
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), help: help.into() }
    }
}

/// A mistake and its position in the file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub line: usize,
    pub column: usize,
    pub message: String,
    pub help: String,
}

/// The message and its help, without the position.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.message, if self.help.is_empty() { "" } else { "; " }, self.help)
    }
}

/// Every mistake in one file, in the order of its lines.
#[derive(Debug)]
pub struct Problems {
    file: String,
    text: String,
    list: Vec<Problem>,
}

impl Problems {
    pub fn file(&self) -> &str {
        &self.file
    }

    pub fn list(&self) -> &[Problem] {
        &self.list
    }

    /// One line for each mistake, without quoting the file. It is meant for logs and API replies.
    pub fn brief(&self) -> String {
        let line = |problem: &Problem| format!("{}:{}:{}: {problem}", self.file, problem.line, problem.column);
        self.list.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Problem { line, column, message, help } in &self.list {
            writeln!(f, "{}:{line}:{column}: {message}", self.file)?;
            if let Some(quoted) = self.text.lines().nth(line - 1) {
                let (quoted, column) = Passwords::find(quoted).masked(*column);
                writeln!(f, "    {}\n    {}^", quoted.replace('\t', " "), " ".repeat(column - 1))?;
            }
            if !help.is_empty() {
                writeln!(f, "    help: {help}")?;
            }
        }
        Ok(())
    }
}

impl std::error::Error for Problems {}

/// The file's text and the mistakes found so far, shared by all its nodes.
#[derive(Debug)]
pub(crate) struct Report {
    pub(crate) file: String,
    pub(crate) text: String,
    pub(crate) list: RefCell<Vec<Problem>>,
    /// The texts of the files that the app file names.
    pub(crate) texts: RefCell<NamedFiles>,
}

impl Report {
    pub(crate) fn add(&self, at: Position, message: impl Into<String>, help: impl Into<String>) {
        let problem = Problem { line: at.line, column: at.column, message: message.into(), help: help.into() };
        if !self.is_full() && !self.list.borrow().contains(&problem) {
            self.list.borrow_mut().push(problem);
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.list.borrow().len() >= MAX_PROBLEMS
    }

    pub(crate) fn problems(&self) -> Problems {
        let mut list = self.list.borrow().clone();
        list.sort();
        for Problem { line, message, help, .. } in &mut list {
            for password in Passwords::find(self.text.lines().nth(*line - 1).unwrap_or_default()).secrets() {
                password.hide_in_problem(message, help);
            }
            *message = conceal(message).into_owned();
            *help = conceal(help).into_owned();
        }
        Problems { file: self.file.clone(), text: self.text.clone(), list }
    }

    /// The position of the `nth` occurrence of `word` between two positions, counted from 0.
    pub(crate) fn find(&self, from: Position, to: Position, word: &str, nth: usize) -> Option<Position> {
        if self.is_full() {
            return None;
        }
        let lines = (1..).zip(self.text.lines()).take(to.line).skip(from.line - 1);
        lines
            .flat_map(|(line, text)| {
                text.match_indices(word).scan((0, 1), move |(counted, column), (at, _)| {
                    *column += text[*counted..at].chars().count();
                    *counted = at;
                    Some(Position { line, column: *column })
                })
            })
            .filter(|found| (from..to).contains(found))
            .nth(nth)
    }
}
