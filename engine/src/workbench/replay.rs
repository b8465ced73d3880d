//! Repeats a recorded run with a module, and no cluster.

use std::path::Path;

use anyhow::{Context, Result};
use trimtab_core::recording::{MAX_BYTES, Recording, Replayed};

use super::{LocalModule, documents::read_text};
use crate::{controller::Guarded, supervisor::api::Spec};

pub(crate) fn read_recording(path: &Path) -> Result<Recording> {
    // Indentation, and base64, make the file larger than its content.
    let read =
        read_text(path, 8 * MAX_BYTES as u64).and_then(|text| Recording::parse(&text).map_err(anyhow::Error::msg));
    read.with_context(|| format!("cannot read {}", path.display()))
}

pub(crate) async fn replay(recording: &Recording, module: &LocalModule) -> Result<Replayed> {
    let (setup, name) = (&recording.setup, &recording.setup.manifest.name);
    let manifest = module.describe(&setup.owner, &setup.config).await?;
    let controllers = module.controllers(&setup.owner, &manifest, &Spec::default())?;
    let controller = controllers.iter().find(|controller| controller.setup.manifest.name == *name);
    let controller = controller
        .with_context(|| format!("the recording is of a controller named {name}, which {} lacks", manifest.name))?;
    Ok(recording.replay(&Guarded(controller)).await)
}
