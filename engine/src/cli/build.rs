#[derive(clap::Args)]
pub(super) struct Build {}

impl Build {
    pub async fn execute(self) -> anyhow::Result<()> {
        anyhow::bail!("this command is not built yet")
    }
}
