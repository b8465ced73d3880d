//! The flags of the commands that change a WasmController and wait for the engine.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde_json::Value;
use trimtab_core::{Key, Object};

use super::{
    connection::Connection,
    output::{Format, say},
};
use crate::{units, workbench::Session};

#[derive(Args)]
pub(super) struct Waiting {
    /// How long to wait for the engine
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = units::positive_duration)]
    pub timeout: Duration,
    /// Print for programs
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
}

impl Waiting {
    pub async fn session(&self) -> Result<Session> {
        Session::open(self.connection.config().await?).await
    }

    pub fn report_ready(&self, controller: &Object) -> Result<()> {
        let stored: Value = controller.parse()?;
        let message = stored["status"]["conditions"][0]["message"].as_str().unwrap_or_default();
        self.output.map_or_else(
            || say(&format!("WasmController {} is Ready: {message}", controller.key())),
            |format| format.print(&stored),
        )
    }
}

#[derive(Args)]
pub(super) struct Named {
    /// The WasmController's name
    name: String,
    /// Its namespace
    #[arg(short, long, default_value = "trimtab-system")]
    namespace: String,
}

impl Named {
    pub fn key(&self) -> Result<Key> {
        trimtab_core::check_namespace(&self.namespace).and(trimtab_core::check_name(&self.name))?;
        Ok(Key::new(Some(&self.namespace), &self.name))
    }
}
