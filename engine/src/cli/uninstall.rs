use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::{
    output::{Spinner, say},
    waiting::{Named, Waiting},
};
use crate::workbench::uninstall;

#[derive(Args)]
#[command(after_help = "Example:\n  trimtab uninstall note --orphan")]
pub(super) struct Uninstall {
    #[command(flatten)]
    named: Named,
    /// Remove its finalizers with your own rights, and leave the objects unfinalized; needs no engine
    #[arg(long)]
    orphan: bool,
    #[command(flatten)]
    waiting: Waiting,
}

impl Uninstall {
    pub async fn execute(self) -> Result<()> {
        let (owner, session, spinner) = (self.named.key()?, self.waiting.session().await?, Spinner::new());
        let removed =
            uninstall(&session, &owner, self.orphan, self.waiting.timeout, &|step| spinner.show(step)).await?;
        drop(spinner);
        match self.waiting.output {
            Some(format) => format.print(&json!({"removed": removed})),
            None => removed.iter().try_for_each(|object| say(&format!("Removed {object}"))),
        }
    }
}
