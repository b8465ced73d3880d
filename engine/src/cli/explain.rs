use std::{io::Write, path::PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use jiff::Timestamp;
use trimtab_core::recording::Recording;

use super::{engine_flags::EngineFlags, output::say};
use crate::{
    server::debug::{Explanation, Question},
    workbench::explain,
};

const EXAMPLES: &str = "Examples:
  trimtab explain webapp/shop -n team-a
  trimtab explain webapp/shop --record failure.json";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Explain {
    /// The object, such as webapp/shop
    #[arg(value_name = "KIND/NAME", value_parser = kind_and_name)]
    object: (String, String),
    /// Its namespace [default: the context's own]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Only the controllers whose name holds this
    #[arg(long, value_name = "NAME")]
    controller: Option<String>,
    /// Run the object now, and explain that run
    #[arg(long)]
    run: bool,
    /// Run the object now, and save that run for `trimtab replay`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Leave Secret values and the content of outside calls in the recording
    #[arg(long, requires = "record")]
    with_secrets: bool,
    #[command(flatten)]
    engine: EngineFlags,
}

fn kind_and_name(text: &str) -> Result<(String, String)> {
    let (kind, name) = text.split_once('/').context("write it like webapp/shop")?;
    Ok(trimtab_core::check_name(name).map(|()| (kind.into(), name.into()))?)
}

impl Explain {
    pub async fn execute(self) -> Result<()> {
        let session = self.engine.session().await?;
        let question = Question {
            kind: self.object.0,
            name: self.object.1,
            namespace: self.namespace.unwrap_or_else(|| session.namespace.clone()),
            controller: self.controller.unwrap_or_default(),
            run: self.run,
            record: self.record.is_some(),
            secrets: self.with_secrets,
        };
        trimtab_core::check_namespace(&question.namespace)?;
        let mut found = explain(&session, &self.engine.link(&session).await?, &question).await?;
        if let (Some(path), Some(recording)) = (&self.record, found.iter_mut().find_map(|it| it.recording.take())) {
            save(path, &recording).with_context(|| format!("cannot write {}", path.display()))?;
            let note = if recording.withheld { ", with stand-ins for Secret values" } else { "" };
            eprintln!("Recorded the run in {}{note}", path.display());
        }
        match self.engine.output {
            Some(format) => format.print(&serde_json::to_value(&found)?),
            None => say(&found.iter().map(describe).collect::<Vec<_>>().join("\n\n")),
        }
    }
}

/// Only its owner may read it, also where it replaces a file that others could.
fn save(path: &std::path::Path, recording: &Recording) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(std::path::absolute(path)?.parent().context("it is no file")?)?;
    writeln!(file, "{:#}", serde_json::to_value(recording)?)?;
    Ok(file.persist(path).map(drop)?)
}

fn distance(time: Timestamp) -> String {
    format!("{:#}", jiff::SignedDuration::from_secs(time.duration_since(Timestamp::now()).as_secs().abs()))
}

fn describe(Explanation { controller, object, last_run, waits_for, .. }: &Explanation) -> String {
    let mut text = format!("{object}, reconciled by {controller}");
    let mut section = |title: &str, lines: Vec<String>| {
        for (position, line) in lines.iter().enumerate() {
            text += &format!("\n  {:10} {line}", if position == 0 { title } else { "" });
        }
    };
    match last_run {
        None => section("Last run", vec!["none is kept; add --run to run it now".into()]),
        Some(run) => {
            let took =
                format!("{} ago, for {:.0} ms, attempt {}", distance(run.began), run.seconds * 1000.0, run.attempt);
            section("Last run", vec![took]);
            section(
                "Woken by",
                vec![run.cause.as_ref().map_or("something that you may not read".into(), ToString::to_string)],
            );
            let hidden = (run.steps_not_shown > 0)
                .then(|| format!("and {} more, past the limit or not for you to read", run.steps_not_shown));
            section("Did", run.steps.iter().map(ToString::to_string).chain(hidden).collect());
            section("Ended", vec![run.outcome.to_string()]);
        }
    }
    let wait = |wait: &crate::controller::Wait| match wait.object.name.as_str() {
        "" => format!("any {}: {}", wait.object.kind.name(), wait.what),
        _ => format!("{}: {}", wait.object, wait.what),
    };
    section("Waits for", waits_for.iter().map(wait).chain(["a change to itself or to a child".into()]).collect());
    let next =
        last_run.as_ref().and_then(|run| run.next_run).map(|time| format!("in {} at the latest", distance(time)));
    section("Next run", vec![next.unwrap_or("when that comes, or at the next resync".into())]);
    text
}
