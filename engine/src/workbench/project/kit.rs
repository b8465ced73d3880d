//! The files that this program carries, so that it needs no checkout: links into the repository.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use include_dir::{Dir, DirEntry, include_dir};

static KIT: Dir = include_dir!("$CARGO_MANIFEST_DIR/kit");

pub(super) fn text(name: &str) -> Result<&'static str> {
    KIT.get_file(name).and_then(|file| file.contents_utf8()).with_context(|| format!("this build lacks {name}"))
}

/// Copies a file or a folder.
pub(super) fn unpack(name: &str, to: &Path) -> Result<()> {
    match KIT.get_entry(name) {
        Some(DirEntry::Dir(folder)) => folder.entries().iter().try_for_each(|entry| {
            unpack(&entry.path().to_string_lossy(), &to.join(entry.path().file_name().unwrap_or_default()))
        }),
        _ => put(to, text(name)?.as_bytes()),
    }
}

/// Replaces the file as a whole, since an engine or another build may be reading it.
pub(crate) fn put(path: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        let draft = path.with_file_name(format!(".{}.draft", crate::uuid()));
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(&draft, content).and_then(|()| fs::rename(&draft, path))
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
