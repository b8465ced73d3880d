use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::Args;
use serde_json::json;
use trimtab_core::recording::{Recording, Replayed};

use super::{
    module::ModuleArgument,
    output::{Format, Spinner, say, show_difference},
};
use crate::{
    controller::Ending,
    workbench::{read_recording, replay},
};

const EXAMPLES: &str = "Example:
  trimtab replay failure.json target/webapp.wasm

It exits with 0 for the same calls and outcome, 1 for a departure, and 2 for an error.";
const WITHHELD: &str = "The recording has stand-ins for Secret values and outside replies. A module that looks into \
    them acts differently here; record again with --with-secrets.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Replay {
    /// What `trimtab explain --record` saved
    file: PathBuf,
    #[command(flatten)]
    module: ModuleArgument,
    /// Print for programs
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Replay {
    pub async fn execute(self) -> Result<ExitCode> {
        let (recording, spinner) = (read_recording(&self.file)?, Spinner::new());
        let module = self.module.load(&spinner).await?;
        let replayed = replay(&recording, &module).await?;
        drop(spinner);
        let [recorded, outcome] = [&recording.outcome, &replayed.report.outcome].map(Ending::from);
        let same = replayed.departure.is_none() && recorded.to_string() == outcome.to_string();
        match self.output {
            None => show(&recording, &replayed, same)?,
            Some(format) => format.print(&json!({
                "same": same, "sameModule": recording.module == module.wasm.digest, "withheld": recording.withheld,
                "repeatedCalls": replayed.repeated, "recorded": recorded, "outcome": outcome,
                "departure": replayed.departure.map(|it| json!({"position": it.position, "recorded": it.recorded, "made": it.made})),
            }))?,
        }
        Ok(u8::from(!same).into())
    }
}

fn show(recording: &Recording, Replayed { report, repeated, departure }: &Replayed, same: bool) -> Result<()> {
    for (position, exchange) in recording.exchanges.iter().take(*repeated).enumerate() {
        say(&format!("{:3}. {}", position + 1, exchange.ask))?;
    }
    report.emitted.logs.iter().try_for_each(|line| say(&format!("     log: {}", line.message)))?;
    let [recorded, outcome] = [&recording.outcome, &report.outcome].map(Ending::from);
    match departure {
        Some(departure) => {
            show_difference(&format!("It departs: {departure}"), &json!(departure.recorded), &json!(departure.made))?
        }
        None if same => say(&format!("The same {repeated} calls and the same outcome: {outcome}"))?,
        None => {
            say(&format!("The same {repeated} calls, but it ends as {outcome}\nThe recorded run ended as {recorded}"))?
        }
    }
    if recording.withheld && !same { say(WITHHELD) } else { Ok(()) }
}
