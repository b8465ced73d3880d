//! A private, bounded folder of cached files.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

/// Bytes in one folder, past which the files used longest ago are removed.
const MAX_BYTES: u64 = 2 << 30;

#[derive(Clone)]
pub(crate) struct Folder(PathBuf);

impl Folder {
    /// Creates it if need be. What is in it is trusted, so one that others can write to is refused.
    pub fn open(path: &Path) -> Result<Self, String> {
        let unusable = |cause: &dyn std::fmt::Display| {
            format!("cannot use the cache folder {}: {cause}; choose another with --cache-dir", path.display())
        };
        let created = DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| fs::metadata(path));
        let metadata = created.map_err(|error| unusable(&error))?;
        if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o002 != 0 {
            return Err(unusable(&"another user can write to it"));
        }
        Ok(Self(path.into()))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Also marks the file as used.
    pub fn file(&self, name: &str) -> io::Result<File> {
        File::open(self.path(name)).inspect(|file| drop(file.set_modified(SystemTime::now())))
    }

    /// Replaces the file as a whole, so that a mapping of the old one stays as it was.
    pub fn put(&self, name: &str, content: &[u8]) -> io::Result<()> {
        self.trim()?;
        let mut fresh = tempfile::NamedTempFile::new_in(&self.0)?;
        fresh.write_all(content)?;
        fresh.persist(self.path(name)).map(drop).map_err(Into::into)
    }

    fn trim(&self) -> io::Result<()> {
        let describe =
            |entry: fs::DirEntry| entry.metadata().ok().map(|about| (about.mtime(), about.len(), entry.path()));
        let mut files: Vec<_> = fs::read_dir(&self.0)?.flatten().filter_map(describe).collect();
        files.sort();
        let mut kept = 0;
        for (_, size, path) in files.into_iter().rev() {
            kept += size;
            if kept > MAX_BYTES {
                fs::remove_file(path).ok();
            }
        }
        Ok(())
    }
}
