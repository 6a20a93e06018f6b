//! The check that each checkpoint in a run folder is the one that was signed.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::layout::{CHECKPOINTS, LATEST, START};
use crate::{Digest, Error, Manifest, Result, Run};

/// The digest of each file of a checkpoint, by its relative path.
pub(crate) type Files = BTreeMap<String, Digest>;

/// Gathers, along the chain, what was signed about the checkpoints that have not been pruned.
pub(crate) struct Checker {
    dir: PathBuf,
    /// With the statement that signs each, and what that lists.
    present: BTreeMap<u64, Option<(&'static str, Files)>>,
    latest: Option<u64>,
    start: Option<Digest>,
}

impl Checker {
    /// Ignores whatever a live run saves from now on.
    pub fn open(dir: &Path) -> Result<Self> {
        let present = CHECKPOINTS.steps(dir)?.into_iter().map(|step| (step, None)).collect();
        Ok(Self { dir: dir.to_owned(), present, latest: latest(dir), start: None })
    }

    pub fn note_manifest(&mut self, manifest: &Manifest) {
        self.start = manifest.provenance.from_checkpoint;
        self.note(manifest.step - 1, "the next manifest", manifest.previous_checkpoint.as_ref());
    }

    pub fn note_seal(&mut self, run: &Run) {
        self.note(run.last_step(), "the seal", run.seal.as_ref().map(|seal| &seal.checkpoint));
    }

    fn note(&mut self, step: u64, signer: &'static str, files: Option<&Files>) {
        if let Some((signed, files)) = self.present.get_mut(&step).zip(files) {
            signed.get_or_insert_with(|| (signer, files.clone()));
        }
    }

    /// Something that only a step after `last` could have left.
    pub fn later_than(&self, last: u64) -> Option<String> {
        let folder = self.present.keys().find(|&&step| step > last).map(|&step| CHECKPOINTS.name(step));
        folder.or(self.latest.filter(|&step| step > last).map(|step| format!("{LATEST}, a link to step {step},")))
    }

    /// Returns the checkpoints that nothing signs.
    pub fn finish(self, run: &Run) -> Result<Vec<String>> {
        let start = self.dir.join(START);
        if start.exists() && run.last_step() > 0 && Some(Digest::of_dir(&start)?) != self.start {
            return Err(Error::fault(START, "not the checkpoint that the run signed as its start"));
        }
        let mut unsigned = Vec::new();
        for (step, signed) in self.present {
            let name = CHECKPOINTS.name(step);
            match signed {
                None => unsigned.push(name),
                // A live run may prune a checkpoint while it is being read.
                Some((signer, files)) if step < run.last_step() => compare(&self.dir, &name, signer, &files)
                    .or_else(|error| if self.dir.join(&name).exists() { Err(error) } else { Ok(()) })?,
                Some(_) => {}
            }
        }
        check_final(run)?;
        // A link to the final checkpoint needs no second reading, and a later one is of an extension that is live.
        if let Some(seal) = &run.seal
            && self.dir.join(LATEST).exists()
            && latest(&self.dir).is_none_or(|step| step < run.last_step())
        {
            compare(&self.dir, LATEST, "the seal", &seal.checkpoint)?;
        }
        Ok(unsigned)
    }
}

/// The step that `latest` is a link to.
fn latest(dir: &Path) -> Option<u64> {
    CHECKPOINTS.step_of(fs::read_link(dir.join(LATEST)).ok()?.to_str()?)
}

/// The one checkpoint that may not be pruned.
pub(crate) fn check_final(run: &Run) -> Result<()> {
    let name = CHECKPOINTS.name(run.last_step());
    run.seal.as_ref().map_or(Ok(()), |seal| compare(run.dir(), &name, "the seal", &seal.checkpoint))
}

fn compare(run: &Path, name: &str, signer: &str, signed: &Files) -> Result<()> {
    if !run.join(name).is_dir() {
        return Err(Error::fault(name, format!("the checkpoint that {signer} signs is missing")));
    }
    let found = Digest::of_each_file(&run.join(name))?;
    for file in signed.keys().chain(found.keys()) {
        let cause = match (signed.get(file), found.get(file)) {
            (signed, found) if signed == found => continue,
            (None, _) => format!("added after {signer}"),
            (_, None) => "missing".to_owned(),
            _ => format!("not the file that {signer} signs"),
        };
        return Err(Error::fault(format!("{name}/{file}"), cause));
    }
    Ok(())
}
