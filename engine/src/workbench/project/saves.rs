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
    roots: Vec<PathBuf>,
    watcher: RecommendedWatcher,
    changed: UnboundedReceiver<()>,
}

fn is_source(root: &Path, path: &Path) -> bool {
    let is_noise = |name: &str| {
        GENERATED.contains(&name) || name.starts_with(['.', '#']) || name.ends_with('~') || name.ends_with(".log")
    };
    path.strip_prefix(root).is_ok_and(|within| !within.iter().any(|name| is_noise(&name.to_string_lossy())))
}

impl Saves {
    pub fn watch(project: &Path, samples: &[PathBuf]) -> Result<Self> {
        let roots: Vec<PathBuf> = samples.iter().flat_map(|path| path.canonicalize()).chain([project.into()]).collect();
        let ((sender, changed), within) = (unbounded_channel(), roots.clone());
        let watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            let mut paths = event
                .into_iter()
                .filter(|event| !matches!(event.kind, EventKind::Access(_)))
                .flat_map(|event| event.paths);
            if paths.any(|path| within.iter().any(|root| is_source(root, &path))) {
                sender.send(()).ok();
            }
        })?;
        let mut saves = Self { roots, watcher, changed };
        saves.cover().with_context(|| format!("cannot watch {}", project.display())).map(|()| saves)
    }

    /// Folder by folder, since a watch on all of `target` would use up the system's watches.
    fn cover(&mut self) -> Result<()> {
        for root in &self.roots {
            // An editor replaces a file, and a watch on the file would go with the old one.
            self.watcher
                .watch(root.parent().filter(|_| root.is_file()).unwrap_or(root), RecursiveMode::NonRecursive)?;
            let folders = root.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            for folder in folders.filter(|path| path.is_dir() && is_source(root, path)) {
                self.watcher.watch(&folder, RecursiveMode::Recursive)?;
            }
        }
        Ok(())
    }

    /// Waits until something has changed since the last call.
    pub async fn next(&mut self) {
        self.changed.recv().await;
        while let Ok(Some(())) = tokio::time::timeout(QUIET, self.changed.recv()).await {}
        // A folder may have come, and may be gone again.
        self.cover().ok();
    }
}
