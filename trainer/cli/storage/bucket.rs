//! Objects under the run's prefix, moved in parts so that memory does not grow with a file. Every call blocks.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use rlvr_grpo::StorageConfig;
use rlvr_ledger::{Digest, Hasher};
use tokio::runtime::Runtime;

use super::{Result, Trouble, connect};

const PART_BYTES: u64 = 8 << 20;
/// S3's limit, which makes the parts of a file over 80 GB larger.
const MAX_PARTS: u64 = 10_000;
/// Parts of one file, or files, that move at once.
const LANES: usize = 4;
/// Giving up an upload only tidies, and the server has probably just failed.
const ABORT_WITHIN: Duration = Duration::from_secs(2);

pub struct Bucket {
    pub url: String,
    pub timeout: Duration,
    /// When a request last succeeded.
    pub answered: Cell<Instant>,
    prefix: String,
    store: AmazonS3,
    runtime: Runtime,
}

impl Bucket {
    pub fn open(storage: &StorageConfig) -> std::result::Result<Self, String> {
        let variables =
            std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        let store = connect::settings(storage, variables)?.build().map_err(|error| error.to_string())?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self {
            url: storage.url().to_owned(),
            timeout: storage.timeout(),
            answered: Cell::new(Instant::now()),
            prefix: storage.bucket_and_prefix().1.to_owned(),
            store,
            runtime: runtime.map_err(|error| error.to_string())?,
        })
    }

    fn key(&self, name: &str) -> Result<Key> {
        Key::parse(format!("{}/{name}", self.prefix)).map_err(|error| Trouble::Damaged(error.to_string()))
    }

    fn check<T>(&self, result: object_store::Result<T>) -> Result<T> {
        result.inspect(|_| self.answered.set(Instant::now())).map_err(|error| explain(&error))
    }

    /// The names below a folder, relative to it.
    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        let key = self.key(folder)?;
        let inside = format!("{key}/");
        let names = self.store.list(Some(&key)).map(|object| self.check(object)).try_filter_map(|object| {
            std::future::ready(Ok(object.location.as_ref().strip_prefix(&inside).map(str::to_owned)))
        });
        self.runtime.block_on(names.try_collect())
    }

    pub fn has(&self, name: &str) -> Result<bool> {
        Ok(self.runtime.block_on(self.size(name))?.is_some())
    }

    pub fn digest(&self, name: &str) -> Result<Option<Digest>> {
        self.runtime.block_on(async {
            let Some(size) = self.size(name).await? else { return Ok(None) };
            let mut hasher = Hasher::new();
            self.copy(name, 0, size, &mut hasher).await?;
            Ok(Some(hasher.finish()))
        })
    }

    /// At most the first `limit` bytes.
    pub fn read(&self, name: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        self.runtime.block_on(async {
            let Some(size) = self.size(name).await? else { return Ok(None) };
            let mut bytes = Vec::new();
            self.copy(name, 0, size.min(limit), &mut bytes).await?;
            Ok(Some(bytes))
        })
    }

    /// Downloads each object that is not in `dir` yet. A file has its name only once it is whole, and until then is a
    /// hidden one that the next call goes on with.
    pub fn download(&self, names: impl IntoIterator<Item = String>, dir: &Path) -> Result<()> {
        let wanted = stream::iter(names.into_iter().filter(|name| !dir.join(name).exists()));
        // Files of one part share the lanes. A larger one takes them all, so it waits for its turn.
        let postponed = wanted.map(|name| async move {
            match self.size(&name).await?.ok_or_else(|| Trouble::Damaged(format!("{name}: missing")))? {
                size @ ..=PART_BYTES => self.download_one(name, size, dir).await.map(|()| None),
                size => Ok(Some((name, size))),
            }
        });
        let postponed: Vec<Option<(String, u64)>> =
            self.runtime.block_on(postponed.buffer_unordered(LANES).try_collect())?;
        postponed
            .into_iter()
            .flatten()
            .try_for_each(|(name, size)| self.runtime.block_on(self.download_one(name, size, dir)))
    }

    async fn download_one(&self, name: String, size: u64, dir: &Path) -> Result<()> {
        // Outside the file's own folder, which may be one whose every file is counted.
        let (path, partial) = (dir.join(&name), dir.join(format!(".partial-{}-{size}", Digest::of(&name))));
        let mut file = File::options().create(true).append(true).open(&partial).map_err(Trouble::io(&partial))?;
        let done = file.metadata().map_err(Trouble::io(&partial))?.len();
        self.copy(&name, done, size, &mut file).await?;
        (file.sync_all().and_then(|()| fs::create_dir_all(path.parent().unwrap_or(dir))))
            .and_then(|()| fs::rename(&partial, &path))
            .map_err(Trouble::io(&path))
    }

    async fn size(&self, name: &str) -> Result<Option<u64>> {
        match self.store.head(&self.key(name)?).await {
            Err(object_store::Error::NotFound { .. }) => self.check(Ok(None)),
            found => self.check(found.map(|object| Some(object.size))),
        }
    }

    async fn copy(&self, name: &str, from: u64, to: u64, into: &mut impl Write) -> Result<()> {
        let key = self.key(name)?;
        let starts = stream::iter((from..to).step_by(PART_BYTES as usize));
        let mut parts =
            starts.map(|start| self.store.get_range(&key, start..to.min(start + PART_BYTES))).buffered(LANES);
        while let Some(part) = parts.next().await {
            into.write_all(&self.check(part)?).map_err(Trouble::io(Path::new(name)))?;
        }
        Ok(())
    }

    pub fn put_bytes(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.put_from(name, bytes, bytes.len() as u64).map(drop)
    }

    /// Sends as much as the file holds now, and returns the digest of that.
    pub fn put(&self, name: &str, file: &File) -> Result<Digest> {
        self.put_from(name, file, file.metadata().map_err(Trouble::io(Path::new(name)))?.len())
    }

    pub fn put_from(&self, name: &str, mut source: impl Read, size: u64) -> Result<Digest> {
        let (key, mut hasher) = (self.key(name)?, Hasher::new());
        let mut read = |length: u64| -> Result<Vec<u8>> {
            let mut part = vec![0; length as usize];
            source.read_exact(&mut part).map_err(Trouble::io(Path::new(name)))?;
            hasher.update(&part);
            Ok(part)
        };
        self.runtime.block_on(async {
            if size <= PART_BYTES {
                return self.check(self.store.put(&key, read(size)?.into()).await).map(drop);
            }
            let each = PART_BYTES.max(size.div_ceil(MAX_PARTS));
            let mut upload = self.check(self.store.put_multipart(&key).await)?;
            let parts = stream::iter((0..size).step_by(each as usize)).map(|start| {
                let sending = read(each.min(size - start)).map(|part| upload.put_part(part.into()));
                async { self.check(sending?.await) }
            });
            let mut result: Result<()> = parts.buffer_unordered(LANES).try_collect().await;
            if result.is_ok() {
                result = self.check(upload.complete().await).map(drop);
            }
            if result.is_err() {
                _ = tokio::time::timeout(ABORT_WITHIN, upload.abort()).await;
            }
            result
        })?;
        Ok(hasher.finish())
    }

    /// Uploads a file unless the name is taken, and says whether the object now has the file's bytes.
    pub fn create(&self, name: &str, path: &Path) -> Result<bool> {
        let file = File::open(path).map_err(Trouble::io(path))?;
        let conditional = match file.metadata().map_err(Trouble::io(path))?.len() {
            ..=PART_BYTES => {
                let (key, bytes) = (self.key(name)?, fs::read(path).map_err(Trouble::io(path))?);
                Some(self.runtime.block_on(self.store.put_opts(&key, bytes.into(), PutMode::Create.into())))
            }
            _ => None,
        };
        match conditional {
            Some(Err(object_store::Error::AlreadyExists { .. })) => {}
            None | Some(Err(object_store::Error::NotImplemented { .. })) if self.has(name)? => {}
            None | Some(Err(object_store::Error::NotImplemented { .. })) => return self.put(name, &file).map(|_| true),
            Some(result) => return self.check(result).map(|_| true),
        }
        // It is our own if only the answer to an earlier try was lost.
        let theirs = self.digest(name)?.ok_or_else(|| Trouble::Outage(format!("{name} is being written")))?;
        Ok(theirs == Digest::of_file(path).map_err(|error| Trouble::Local(error.to_string()))?)
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        match self.runtime.block_on(self.store.delete(&self.key(name)?)) {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            result => self.check(result),
        }
    }
}

/// Keeps the status and the code of an answer. The rest of it may repeat the request, with its session token.
fn explain(error: &object_store::Error) -> Trouble {
    let text = error.to_string();
    let between =
        |before, after| text.split_once(before).and_then(|(_, rest)| rest.split_once(after)).map(|both| both.0);
    if let Some(status) = between("status code: ", ":") {
        let code = between("<Code>", "</Code>").map(|code| format!(", {code:.64}")).unwrap_or_default();
        let passing = ["5", "408", "429"].iter().any(|start| status.starts_with(start));
        let cause = format!("the server answers {status}{code}");
        return if passing { Trouble::Outage(cause) } else { Trouble::Denied(cause) };
    }
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let cause = format!("{:.300}", causes.last().map_or(text.clone(), ToString::to_string));
    match error {
        object_store::Error::InvalidPath { .. } => {
            Trouble::Conflict(format!("has an object with an unsafe name ({cause})"))
        }
        _ if text.contains("redirect without LOCATION") => Trouble::Denied("the bucket is in another region".into()),
        _ => Trouble::Outage(cause),
    }
}
