//! The flags of the commands that ask a running engine.

use anyhow::Result;
use clap::Args;
use http::Uri;

use super::{connection::Connection, output::Format};
use crate::workbench::{EngineLink, Session, engine_url};

#[derive(Args)]
pub(super) struct EngineFlags {
    /// The engine's --debug-addr [default: a port-forward to the holder of its Lease]
    #[arg(long, value_name = "URL", env = "TRIMTAB_ENGINE", value_parser = engine_url)]
    engine: Option<Uri>,
    /// Where the engine's Lease and Pods are
    #[arg(long, value_name = "NAME", default_value = "trimtab-system")]
    engine_namespace: String,
    /// Print for programs
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
}

impl EngineFlags {
    pub async fn session(&self) -> Result<Session> {
        Session::open(self.connection.config().await?).await
    }

    pub async fn link<'a>(&self, session: &'a Session) -> Result<EngineLink<'a>> {
        trimtab_core::check_namespace(&self.engine_namespace)?;
        EngineLink::open(session, self.engine.clone(), &self.engine_namespace).await
    }
}
