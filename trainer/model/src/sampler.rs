//! Decoding many sequences in one batch, behind shared prompts.

use candle_core::Tensor;
use rayon::prelude::*;

use crate::decoder::{Batch, runs};
use crate::ops::{Cache, Host};
use crate::{Error, Model, Result, Sampling};

/// Prompts go through the decoder this many tokens at a time.
const PREFILL_TOKENS: usize = 512;

/// A sequence in the sampler's cache.
#[derive(Debug)]
pub struct Slot {
    id: usize,
    prefix: Option<usize>,
    len: usize,
}

impl Slot {
    /// How many tokens the sampler has read of this sequence, its prefix included.
    pub fn position(&self) -> usize {
        self.len
    }
}

/// Asks for the token that follows `tokens`, which the slot has not read yet. There is at least one.
pub struct Request<'a> {
    pub slot: &'a mut Slot,
    pub tokens: &'a [u32],
    /// The random number in `[0, 1)` that chooses the token.
    pub uniform: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pick {
    pub token: u32,
    /// Over the whole vocabulary, at the sampling temperature (1 when that is 0).
    pub log_prob: f32,
    pub entropy: f32,
}

pub struct Sampler<'a> {
    model: &'a Model,
    sampling: Sampling,
    cache: Box<dyn Cache>,
    slots: usize,
}

impl<'a> Sampler<'a> {
    pub fn new(model: &'a Model, sampling: Sampling) -> Self {
        Self { model, sampling, cache: model.ops.cache(model.architecture().heads), slots: 0 }
    }

    fn slot(&mut self, prefix: Option<usize>, len: usize) -> Slot {
        self.slots += 1;
        Slot { id: self.slots, prefix, len }
    }

    /// Reads each prefix once, for any number of sequences to `fork` from.
    pub fn share(&mut self, prefixes: &[&[u32]]) -> Result<Vec<Slot>> {
        let slots: Vec<Slot> = prefixes.iter().map(|prefix| self.slot(None, prefix.len())).collect();
        let pieces: Vec<(usize, usize, &[u32])> = (slots.iter().zip(prefixes))
            .flat_map(|(slot, prefix)| prefix.chunks(PREFILL_TOKENS).enumerate().map(|(i, piece)| (slot.id, i, piece)))
            .collect();
        // Every piece of a prefix but its last is full, so no run holds two pieces of one prefix.
        for run in runs(&pieces, PREFILL_TOKENS, |piece| piece.2.len()) {
            let mut batch = Batch::default();
            run.iter().for_each(|&(slot, i, piece)| batch.push(slot, None, i * PREFILL_TOKENS, piece));
            self.model.forward(&batch, &mut *self.cache, None)?;
        }
        Ok(slots)
    }

    /// A new sequence behind a slot from `share`, which must be released only after it.
    pub fn fork(&mut self, prefix: &Slot) -> Slot {
        self.slot((prefix.len > 0).then_some(prefix.id), prefix.len)
    }

    /// One token for each request, from one forward pass.
    pub fn next(&mut self, requests: &mut [Request<'_>]) -> Result<Vec<Pick>> {
        let mut batch = Batch::default();
        let mut last_rows = Vec::new();
        for Request { slot, tokens, .. } in requests.iter_mut() {
            batch.push(slot.id, slot.prefix, slot.len, tokens);
            slot.len += tokens.len();
            last_rows.push(batch.tokens.len() as u32 - 1);
        }
        let hidden = self.model.forward(&batch, &mut *self.cache, None)?;
        let hidden = hidden.index_select(&Tensor::new(last_rows, hidden.device())?, 0)?;
        let sampling = self.sampling;
        let log_probs =
            self.model.log_probs(&hidden, if sampling.temperature > 0.0 { sampling.temperature } else { 1.0 })?;
        let entropies = self.model.ops.entropy(&log_probs)?;
        if !entropies.iter().all(|entropy| entropy.is_finite()) {
            return Err(Error::NotFinite);
        }
        let host = Host::of(&log_probs);
        let rows = host.floats()?.par_chunks(self.model.architecture().vocab);
        let picks = rows.zip(requests).zip(entropies).map(|((log_probs, request), entropy)| {
            let token = sampling.draw(log_probs, request.uniform);
            Pick { token: token as u32, log_prob: log_probs[token], entropy }
        });
        Ok(picks.collect())
    }

    pub fn release(&mut self, slot: Slot) {
        self.cache.release(slot.id);
    }
}
