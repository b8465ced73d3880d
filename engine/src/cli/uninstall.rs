use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use trimtab_core::Key;

use super::{
    connection::Connection,
    output::{Format, Spinner, say},
};
use crate::{
    units,
    workbench::{Session, uninstall},
};

#[derive(Args)]
#[command(after_help = "Example:\n  trimtab uninstall note --orphan")]
pub(super) struct Uninstall {
    /// The WasmController's name
    #[arg(value_parser = object_name)]
    name: String,
    /// Its namespace
    #[arg(short, long, default_value = "trimtab-system")]
    namespace: String,
    /// Remove its finalizers with your own rights, and leave the objects unfinalized; needs no engine
    #[arg(long)]
    orphan: bool,
    /// How long to wait until no object holds its finalizer
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = units::positive_duration)]
    timeout: Duration,
    /// Print what was removed, for programs
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
}

fn object_name(text: &str) -> trimtab_core::Result<String> {
    trimtab_core::check_name(text).map(|()| text.into())
}

impl Uninstall {
    pub async fn execute(self) -> Result<()> {
        trimtab_core::check_namespace(&self.namespace)?;
        let (session, spinner) = (Session::open(self.connection.config().await?).await?, Spinner::new());
        let owner = Key::new(Some(&self.namespace), &self.name);
        let removed = uninstall(&session, &owner, self.orphan, self.timeout, &|step| spinner.show(step)).await?;
        drop(spinner);
        match self.output {
            Some(format) => format.print(&json!({"removed": removed})),
            None => removed.iter().try_for_each(|object| say(&format!("Removed {object}"))),
        }
    }
}
