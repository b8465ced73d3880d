use anyhow::Result;
use clap::Args;

use super::{
    CacheDir,
    output::Spinner,
    waiting::{Named, Waiting},
};
use crate::workbench::rollback;

#[derive(Args)]
#[command(after_help = "Examples:\n  trimtab rollback webapp\n  trimtab rollback webapp -n team-a --to 0.3.1")]
pub(super) struct Rollback {
    #[command(flatten)]
    named: Named,
    /// A version, or the start of a digest, in status.history [default: the module before]
    #[arg(long, value_name = "VERSION")]
    to: Option<String>,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    cache: CacheDir,
}

impl Rollback {
    pub async fn execute(self) -> Result<()> {
        let (owner, session, spinner) = (self.named.key()?, self.waiting.session().await?, Spinner::new());
        let (sandbox, to) = (self.cache.sandbox()?, self.to.as_deref());
        let ready = rollback(&session, &owner, to, &sandbox, self.waiting.timeout, &|step| spinner.show(step)).await?;
        drop(spinner);
        self.waiting.report_ready(&ready)
    }
}
