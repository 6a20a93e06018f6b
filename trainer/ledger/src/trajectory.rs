//! A step's trajectory file: signing its episodes, and reading them back against the manifest.

use std::collections::HashSet;
use std::path::Path;

use rayon::prelude::*;

use crate::layout::TRAJECTORIES;
use crate::{Digest, Episode, Error, Manifest, PublicKey, Result, SigningKey, VERSION, files, proof};

/// Fills in ids, time and proofs, and returns each episode's line.
pub(crate) fn sign(
    episodes: &mut [Episode],
    run_id: &str,
    step: u64,
    timestamp: &str,
    key: &SigningKey,
) -> Result<Vec<Vec<u8>>> {
    let mut ids = HashSet::new();
    for episode in episodes.iter_mut() {
        (episode.version, episode.step) = (VERSION, step);
        (episode.run_id, episode.timestamp) = (run_id.into(), timestamp.into());
        (episode.group_id, episode.id) = episode.ids();
        let refuse = |cause: &str| Error::Unrecordable(format!("episode {}: {cause}", episode.id));
        episode.check_shape().map_err(|cause| refuse(&cause))?;
        if !ids.insert(episode.id.clone()) {
            return Err(refuse("two episodes have this group and rollout"));
        }
    }
    let line = |episode: &mut Episode| {
        proof::sign(episode, key);
        let mut line = serde_json::to_vec(episode).expect("every map has string keys");
        line.push(b'\n');
        line
    };
    Ok(episodes.par_iter_mut().map(line).collect())
}

/// Whether a read also checks each proof, which the manifest's digests make redundant for the run's own writer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Proofs {
    Check,
    Skip,
}

/// The episodes that `manifest` signs. A fault names the first line that differs.
pub(crate) fn read(run: &Path, manifest: &Manifest, proofs: Proofs) -> Result<Vec<Episode>> {
    let name = TRAJECTORIES.name(manifest.step);
    let at = |index: usize, cause: &str| Error::fault(format!("{name}, line {}", index + 1), cause);
    let bytes = files::read_up_to(&run.join(&name), manifest.trajectory_bytes.saturating_add(1))?
        .ok_or_else(|| Error::fault(&name, "missing"))?;
    let lines = lines(&bytes);

    let signers = (proofs == Proofs::Check).then_some(std::slice::from_ref(&manifest.public_key));
    let read_line = |(index, line): (usize, &&[u8])| {
        let digest = Digest::of(line);
        if manifest.episodes.get(index) == Some(&digest) {
            return parse(line, &manifest.run_id, manifest.step, signers).map_err(|cause| at(index, &cause));
        }
        Err(match manifest.episodes.iter().position(|signed| *signed == digest) {
            Some(home) => at(index, &format!("this episode was signed as line {}", home + 1)),
            None if index < manifest.episodes.len() => at(index, "not the episode that the manifest signs"),
            None => at(index, &format!("the manifest signs only {} episodes", manifest.episodes.len())),
        })
    };
    // Collecting in two goes yields the first fault in the file, and not the first that some thread met.
    let episodes: Vec<Result<Episode>> = lines.par_iter().enumerate().map(read_line).collect();
    let episodes: Vec<Episode> = episodes.into_iter().collect::<Result<_>>()?;

    if episodes.len() < manifest.episodes.len() {
        return Err(at(episodes.len(), &format!("missing: the manifest signs {} episodes", manifest.episodes.len())));
    }
    if Digest::of(&bytes) != manifest.trajectory || bytes.len() as u64 != manifest.trajectory_bytes {
        return Err(Error::fault(&name, "not the file that the manifest signs"));
    }
    let mut ids = HashSet::new();
    match episodes.iter().position(|episode| !ids.insert(&episode.id)) {
        Some(index) => Err(at(index, "an earlier episode has the same id")),
        None => Ok(episodes),
    }
}

/// Whether `bytes` could be what a writer left when it was killed just before committing `step`.
pub(crate) fn is_uncommitted(bytes: &[u8], run_id: &str, step: u64, keys: &[PublicKey]) -> bool {
    lines(bytes).par_iter().all(|line| parse(line, run_id, step, Some(keys)).is_ok())
}

fn lines(bytes: &[u8]) -> Vec<&[u8]> {
    bytes.split_inclusive(|&byte| byte == b'\n').collect()
}

/// With `signers`, the proofs must all be by one of them.
fn parse(line: &[u8], run_id: &str, step: u64, signers: Option<&[PublicKey]>) -> std::result::Result<Episode, String> {
    let episode: Episode = serde_json::from_slice(line).map_err(|cause| format!("not an episode: {cause}"))?;
    if episode.version != VERSION {
        return Err(format!("an episode of version {} in a run of version {VERSION}", episode.version));
    }
    let (group_id, id) = episode.ids();
    if episode.run_id != run_id || episode.step != step || episode.group_id != group_id || episode.id != id {
        return Err("the episode's ids do not belong to this run and step".into());
    }
    episode.check_shape()?;
    let unproven = |key| proof::first_unproven(&episode, key);
    match signers.and_then(|keys| keys.iter().map(unproven).min().flatten()) {
        Some(turn) => Err(format!("the proof of turn {turn} of episode {id} does not hold")),
        None => Ok(episode),
    }
}
