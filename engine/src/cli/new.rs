#[derive(clap::Args)]
pub(super) struct New {}

impl New {
    pub async fn execute(self) -> anyhow::Result<()> {
        anyhow::bail!("this command is not built yet")
    }
}
