//! Compilers and control planes: the user's own, or else installed into the cache folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use super::kit;

/// Returns a folder that holds the programs.
pub(crate) async fn provide(cache_dir: &Path, programs: &[&str]) -> Result<PathBuf> {
    let home = std::path::absolute(cache_dir.join("tools"))?;
    kit::unpack("tools", &home)?;
    let mut script = Command::new("python3");
    script.arg(home.join("scripts/tools.py")).args(programs).kill_on_drop(true);
    let ended = script.status().await.context("cannot run python3, which finds and installs tools; install it")?;
    ensure!(ended.success(), "cannot install {}; put your own on the PATH", programs.join(" and "));
    Ok(home.join(".tools/bin"))
}
