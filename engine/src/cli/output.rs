//! Printing results, and showing progress.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::Result;
use console::style;
use indicatif::ProgressBar;
use serde_json::Value;
use trimtab_core::text::printable;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    Json,
    Yaml,
}

impl Format {
    pub fn print(self, value: &Value) -> Result<()> {
        write(&match self {
            Self::Json => format!("{value:#}\n"),
            Self::Yaml => serde_saphyr::to_string(value)?,
        })
    }
}

/// For people. The text may be a module's or a server's, so a terminal must not obey it.
pub(super) fn say(text: &str) -> Result<()> {
    write(&format!("{}\n", printable(text)))
}

/// Two versions of an object as a unified diff of their YAML, in colour on a terminal. Null is absence.
pub(super) fn show_difference(title: &str, before: &Value, after: &Value) -> Result<()> {
    let yaml = |side: &Value| if side.is_null() { Ok(String::new()) } else { serde_saphyr::to_string(side) };
    let (before, after) = (yaml(before)?, yaml(after)?);
    let lines = similar::TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&before, &after);
    write(&format!("{}\n", style(printable(title)).bold()))?;
    for (position, line) in lines.unified_diff().to_string().lines().map(printable).enumerate() {
        let shown = match line.chars().next() {
            Some('@') if position == 0 => continue,
            Some('@') => style("  ...".into()).dim(),
            Some('+') => style(line).green(),
            Some('-') => style(line).red(),
            _ => style(line),
        };
        write(&format!("{shown}\n"))?;
    }
    Ok(())
}

pub(super) fn write(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// A spinner on a terminal, and otherwise a line on standard error for each new step.
pub(super) struct Spinner(ProgressBar);

impl Spinner {
    pub fn new() -> Self {
        let bar = ProgressBar::new_spinner();
        bar.enable_steady_tick(Duration::from_millis(100));
        Self(bar)
    }

    pub fn show(&self, step: &str) {
        let step = printable(step);
        if self.0.is_hidden() && self.0.message() != step {
            eprintln!("{step}");
        }
        self.0.set_message(step);
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
