//! One repository in the cache that Hugging Face's tools share. Each change is a rename, so a reader needs no lock.

use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::output::note;

const LISTING_VERSION: u32 = 1;

pub struct Cached {
    root: PathBuf,
    /// Such as `models--OWNER--NAME`.
    name: String,
}

pub fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.chars().all(|digit| digit.is_ascii_hexdigit())
}

/// Ranks on several machines may share a folder and have the same process id.
pub fn unique_name() -> String {
    format!(".rlvr-{:016x}", RandomState::new().hash_one(std::process::id()))
}

impl Cached {
    /// `kind` is `models` or `datasets`.
    pub fn new(root: &Path, kind: &str, id: &str) -> Self {
        Self { root: root.to_owned(), name: format!("{kind}--{}", id.replace('/', "--")) }
    }

    fn path(&self, part: impl AsRef<Path>) -> PathBuf {
        self.root.join(&self.name).join(part)
    }

    fn locks(&self) -> PathBuf {
        self.root.join(".locks").join(&self.name)
    }

    /// What `revision` stood for when the Hub was last asked.
    pub fn commit(&self, revision: &str) -> Option<String> {
        let stored = || Some(fs::read_to_string(self.path("refs").join(revision)).ok()?.trim().to_owned());
        if is_commit(revision) { Some(revision.to_owned()) } else { stored().filter(|commit| is_commit(commit)) }
    }

    pub fn file(&self, revision: &str, file: &str) -> Option<PathBuf> {
        Some(self.path("snapshots").join(self.commit(revision)?).join(file)).filter(|path| path.exists())
    }

    /// Whether the repository has the file, where the cache knows.
    pub fn has(&self, revision: &str, file: &str) -> Option<bool> {
        if self.path(".no_exist").join(self.commit(revision)?).join(file).exists() {
            return Some(false);
        }
        Some(self.tree(revision)?.iter().any(|path| path == file))
    }

    /// The list of files that huggingface_hub keeps with a snapshot.
    fn tree(&self, revision: &str) -> Option<Vec<String>> {
        let tree = fs::read(self.path(format!("trees/{}.json", self.commit(revision)?))).ok()?;
        let tree = serde_json::from_slice::<Value>(&tree).ok().filter(|tree| tree["format_version"] == 1)?;
        Some(tree["files"].as_object()?.keys().cloned().collect())
    }

    fn own_listing(&self, revision: &str) -> PathBuf {
        self.path(format!("rlvr-files-{}.json", revision.replace('/', "--")))
    }

    /// Taking whichever files are cached in its place could silently leave out a shard.
    pub fn listing(&self, revision: &str) -> Option<Vec<String>> {
        let own = || {
            let mut listing: Value = serde_json::from_slice(&fs::read(self.own_listing(revision)).ok()?).ok()?;
            (listing["version"] == LISTING_VERSION).then(|| serde_json::from_value(listing["files"].take()).ok())?
        };
        self.tree(revision).or_else(own)
    }

    pub fn keep_listing(&self, revision: &str, files: &[String]) -> io::Result<()> {
        let listing = json!({"version": LISTING_VERSION, "files": files});
        self.replace(&self.own_listing(revision), |new| fs::write(new, listing.to_string()))
    }

    fn replace(&self, path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let new = self.path(unique_name());
        fs::create_dir_all(path.with_file_name(""))?;
        make(&new).and_then(|()| fs::rename(&new, path)).inspect_err(|_| _ = fs::remove_file(&new))
    }

    /// Held while a missing file is fetched, so that of several processes only one fetches it.
    pub fn lock(&self, file: &str) -> io::Result<File> {
        fs::create_dir_all(self.locks())?;
        wait_for(&self.locks().join("rlvr.lock"), file)
    }

    /// Makes a cache at `root` that shares this one's blobs and their locks, and has no other entry.
    pub fn view(&self, root: &Path) -> io::Result<Self> {
        let view = Self { root: root.to_owned(), name: self.name.clone() };
        fs::create_dir(root)?;
        for (shared, link) in [(self.path("blobs"), view.path("blobs")), (self.locks(), view.locks())] {
            fs::create_dir_all(&shared)?;
            fs::create_dir(link.with_file_name(""))?;
            symlink(shared, link)?;
        }
        Ok(view)
    }

    /// Takes away what `view` made for a repository of which nothing came.
    pub fn remove_if_empty(&self) {
        if fs::read_dir(self.path("")).is_ok_and(|entries| entries.count() == 1) {
            _ = fs::remove_dir(self.path("blobs")).and_then(|()| fs::remove_dir(self.path("")));
        }
    }

    /// The blob that a view's entry points to.
    pub fn blob(&self, entry: &Path) -> io::Result<PathBuf> {
        Ok(self.path("blobs").join(fs::read_link(entry)?.file_name().unwrap_or_default()))
    }

    pub fn add(&self, revision: &str, commit: &str, file: &str, blob: &Path) -> io::Result<PathBuf> {
        let entry = self.path("snapshots").join(commit).join(file);
        if !entry.exists() {
            File::open(blob)?.sync_all()?;
            let blobs = PathBuf::from("../".repeat(Path::new(file).components().count() + 1)).join("blobs");
            self.replace(&entry, |new| symlink(blobs.join(blob.file_name().unwrap_or_default()), new))?;
        }
        if self.commit(revision).as_deref() != Some(commit) {
            self.replace(&self.path("refs").join(revision), |new| fs::write(new, commit))?;
        }
        Ok(entry)
    }

    pub fn add_absence(&self, commit: &str, file: &str) -> io::Result<()> {
        self.replace(&self.path(".no_exist").join(commit).join(file), |new| fs::write(new, ""))
    }
}

/// Takes the lock under which another process may be downloading `file`.
pub fn wait_for(lock: &Path, file: &str) -> io::Result<File> {
    let lock = File::options().append(true).create(true).open(lock).or_else(|error| File::open(lock).or(Err(error)))?;
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        note(format!("waiting for another process, which may be downloading {file}"));
        lock.lock()?;
    }
    Ok(lock)
}
