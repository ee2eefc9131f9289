//! The errors of commands, with their exit statuses, and printing to standard output.

use std::fmt::Display;
use std::io::Write;

use millrace_runtime::{AppError, StartError};

#[derive(Debug)]
pub(crate) enum Failure {
    /// Exit status 1.
    Failed(String),
    /// Exit status 1: a server holds the lock of the state directory.
    StateInUse(String),
    /// Exit status 1: a signal has ended the command early.
    Interrupted,
    /// Exit status 2: bad usage, or an app that is wrong or does not fit its state.
    Usage(String),
    /// Exit status 2: mistakes in app files, each with its position.
    Mistakes(String),
}

impl Failure {
    /// For `map_err`: "cannot `action`: error".
    pub(crate) fn cannot<E: Display>(action: impl Display) -> impl FnOnce(E) -> Self {
        move |error| Self::Failed(format!("cannot {action}: {error}"))
    }

    /// Returns the exit status.
    pub(crate) fn report(self) -> i32 {
        let (status, mistakes, message) = match &self {
            Self::Failed(message) | Self::StateInUse(message) => (1, "", message.as_str()),
            Self::Interrupted => (1, "", "it was interrupted"),
            Self::Usage(message) => (2, "", message.as_str()),
            Self::Mistakes(mistakes) => (2, mistakes.as_str(), "nothing was run or changed"),
        };
        let message = millrace_config::conceal(message);
        if crate::logging::is_json() {
            tracing::error!("{mistakes}{message}");
        } else {
            let _ = writeln!(std::io::stderr(), "{}", escape_controls(format_args!("{mistakes}millrace: {message}")));
        }
        status
    }
}

impl From<AppError> for Failure {
    fn from(error: AppError) -> Self {
        Self::Mistakes(error.to_string())
    }
}

impl From<StartError> for Failure {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Unfit(message) => Self::Usage(message),
            StartError::StateInUse(_) => Self::StateInUse(error.to_string()),
            StartError::Interrupted => Self::Interrupted,
            StartError::Failed(message) => Self::Failed(message),
        }
    }
}

/// Names come from outside, and must not control the terminal. The escapes are those of JSON, so JSON stays valid.
fn escape_controls(text: impl Display) -> String {
    let spelled =
        |c: char| if c.is_control() && c != '\n' { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
    text.to_string().chars().map(spelled).collect()
}

/// Prints a line to standard output. Unlike `println!`, it does not panic if the reader has gone.
pub(crate) fn say(text: impl Display) {
    let _ = writeln!(std::io::stdout(), "{}", escape_controls(text));
}

/// Prints a document that is the command's whole result. A failed write is an error, unless the reader has gone.
pub(crate) fn print(text: impl Display) -> Result<(), Failure> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => written.map_err(Failure::cannot("write to standard output")),
    }
}
