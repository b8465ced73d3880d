//! Hears when a project's files are saved.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

/// An editor's save is several events.
const QUIET: Duration = Duration::from_millis(50);
/// Builds write these.
const GENERATED: [&str; 4] = ["target", "node_modules", "__pycache__", "Cargo.lock"];

pub(crate) struct Saves {
    root: PathBuf,
    watcher: RecommendedWatcher,
    changed: UnboundedReceiver<PathBuf>,
}

fn is_source(root: &Path, path: &Path) -> bool {
    let is_noise = |name: &str| GENERATED.contains(&name) || name.starts_with(['.', '#']) || name.ends_with('~');
    path.strip_prefix(root).is_ok_and(|within| !within.iter().any(|name| is_noise(&name.to_string_lossy())))
}

impl Saves {
    pub fn watch(root: &Path) -> Result<Self> {
        let ((sender, changed), within) = (unbounded_channel(), root.to_owned());
        let watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            let paths = event
                .into_iter()
                .filter(|event| !matches!(event.kind, EventKind::Access(_)))
                .flat_map(|event| event.paths);
            paths.filter(|path| is_source(&within, path)).for_each(|path| drop(sender.send(path)));
        })?;
        let mut saves = Self { root: root.into(), watcher, changed };
        saves.cover().with_context(|| format!("cannot watch {}", root.display())).map(|()| saves)
    }

    /// Folder by folder, since a watch on all of `target` would use up the system's watches.
    fn cover(&mut self) -> Result<()> {
        self.watcher.watch(&self.root, RecursiveMode::NonRecursive)?;
        let folders = self.root.read_dir()?.flatten().map(|entry| entry.path());
        for folder in folders.filter(|path| path.is_dir() && is_source(&self.root, path)) {
            self.watcher.watch(&folder, RecursiveMode::Recursive)?;
        }
        Ok(())
    }

    /// What has changed since the last call; it waits until something has.
    pub async fn next(&mut self) -> Vec<PathBuf> {
        let mut paths = Vec::from_iter(self.changed.recv().await);
        while let Ok(Some(path)) = tokio::time::timeout(QUIET, self.changed.recv()).await {
            paths.push(path);
        }
        // A folder may have come, and may be gone again.
        self.cover().ok();
        paths
    }
}
