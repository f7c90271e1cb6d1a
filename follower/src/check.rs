//! The tests that `check` and `run` make, and the words for what they find.

use std::fmt;
use std::time::Duration;

use anyhow::Result;

use crate::config::Config;
use crate::deadline::within;
use crate::source::{Fault, Source};

#[derive(Default)]
pub struct Findings {
    pub faults: Vec<Fault>,
    /// Worth knowing, but no reason to stop.
    pub notes: Vec<String>,
}

/// An error means that the database cannot be reached just now.
pub async fn source<S: Source>(config: &Config) -> Result<Findings> {
    let faults = match within(Duration::from_secs(60), "checking the database", S::check(config)).await {
        // MySQL's driver passes on only the words of a TLS error.
        Err(error) if error.is::<Fault>() || explain(&error).contains("invalid peer certificate") => {
            vec![Fault { line: Some(config.source_line), ..Fault::new(explain(&error)) }]
        }
        outcome => outcome?,
    };
    Ok(Findings { faults, notes: Vec::new() })
}

/// Marks an error as a mistake in `source`, which no waiting will mend.
pub(crate) fn mistake(error: anyhow::Error) -> anyhow::Error {
    Fault::new(explain(&error)).into()
}

/// An error with its causes, but none that the one before has told already.
pub fn explain(error: &anyhow::Error) -> String {
    let mut causes = Vec::from_iter(error.chain().map(ToString::to_string));
    causes.dedup_by(|cause, effect| effect.contains(cause.as_str()));
    causes.join(": ")
}

/// Text that cannot pass for another line of the log, or move a terminal's cursor.
pub fn one_line(text: &str) -> String {
    let mut line = String::new();
    for character in text.chars() {
        if character.is_control() { line.extend(character.escape_default()) } else { line.push(character) }
    }
    line
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(formatter, "line {line}: ")?;
        }
        write!(formatter, "{}", one_line(&self.problem))
    }
}

impl std::error::Error for Fault {}
