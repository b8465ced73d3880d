//! The folder that `file` sources are read from.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

use super::Wasm;

/// A file that is being written changes many times. It is read when it has been still for this long.
const QUIET: Duration = Duration::from_millis(50);

pub(crate) struct ModuleDirectory {
    root: PathBuf,
    changed: Arc<Notify>,
    _watcher: parking_lot::Mutex<RecommendedWatcher>,
}

impl ModuleDirectory {
    pub fn open(path: &Path) -> Result<Self, String> {
        let unusable = |cause: &dyn std::fmt::Display| format!("cannot use --module-dir {}: {cause}", path.display());
        let root = path.canonicalize().map_err(|error| unusable(&error))?;
        let changed = Arc::new(Notify::new());
        let signal = changed.clone();
        let on_event = move |event: notify::Result<Event>| {
            // Our own reads are events too.
            if !event.is_ok_and(|event| matches!(event.kind, EventKind::Access(_))) {
                signal.notify_one();
            }
        };
        let mut watcher = notify::recommended_watcher(on_event).map_err(|error| unusable(&error))?;
        watcher.watch(&root, RecursiveMode::Recursive).map_err(|error| unusable(&error))?;
        Ok(Self { root, changed, _watcher: watcher.into() })
    }

    /// One answer for "absent" and "outside", so that a path cannot probe the engine's disk.
    pub fn read(&self, relative: &str) -> Result<Wasm, String> {
        let path = self.root.join(relative).canonicalize().ok().filter(|path| path.starts_with(&self.root));
        Wasm::from_file(&path.ok_or("there is no such file inside the engine's --module-dir")?)
    }

    /// Returns when something in the folder has changed, and has then been still, or a second has passed.
    pub async fn changed(&self) {
        self.changed.notified().await;
        for _ in 0..20 {
            if tokio::time::timeout(QUIET, self.changed.notified()).await.is_err() {
                return;
            }
        }
    }
}
