//! Decoding many sequences in one batch, behind shared prompts.

use std::collections::HashMap;

use candle_core::Tensor;

use crate::decoder::{Batch, Place, runs};
use crate::openings::openings;
use crate::ops::Cache;
use crate::tape::{Row, Tape};
use crate::{Error, Model, Result, Sampling};

/// Prompts go through the decoder this many tokens at a time.
const PREFILL_TOKENS: usize = 512;

/// A sequence in the sampler's cache.
#[derive(Debug)]
pub struct Slot(Place);

impl Slot {
    /// Names the sequence in what the sampler kept.
    pub fn id(&self) -> usize {
        self.0.slot
    }

    /// How many tokens the sampler has read of this sequence, its prompt included.
    pub fn position(&self) -> usize {
        self.0.position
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

/// The activations of sampling. Until the weights change, they spare the backward pass a forward pass of its own.
pub struct Kept {
    pub(crate) tape: Tape,
    /// By slot: the position of the first token that a request brought, and the rows of those tokens.
    pub(crate) trails: HashMap<usize, (usize, Vec<Row>)>,
}

pub struct Sampler<'a> {
    model: &'a Model,
    sampling: Sampling,
    cache: Box<dyn Cache>,
    slots: usize,
    /// By slot: its parent, and how many handles and children still need it.
    users: HashMap<usize, (Option<usize>, usize)>,
    /// The latest shared openings, which prompts that come later may start with too.
    openings: Vec<(Vec<u32>, Slot)>,
    kept: Option<Kept>,
}

impl<'a> Sampler<'a> {
    /// Keeps activations for as long as they fit in `allowance` bytes.
    pub fn new(model: &'a Model, sampling: Sampling, allowance: usize) -> Self {
        let architecture = model.architecture();
        let kept = Some(Kept { tape: Tape::new(architecture, allowance), trails: HashMap::new() });
        Self {
            model,
            sampling,
            cache: model.sampling_cache(),
            slots: 0,
            users: HashMap::new(),
            openings: Vec::new(),
            kept,
        }
    }

    fn open(&mut self, place: Place) -> Slot {
        place.parent.and_then(|parent| self.users.get_mut(&parent)).into_iter().for_each(|users| users.1 += 1);
        self.users.insert(place.slot, (place.parent, 1));
        Slot(place)
    }

    fn fresh(&mut self) -> usize {
        self.slots += 1;
        self.slots
    }

    /// A new sequence behind one that takes no more tokens.
    pub fn fork(&mut self, prefix: &Slot) -> Slot {
        let place = prefix.0.child(self.fresh());
        self.open(place)
    }

    /// Reads each prefix once, and a long opening that several share once, for any number of sequences to `fork` from.
    pub fn share(&mut self, prefixes: &[&[u32]]) -> Result<Vec<Slot>> {
        let known = |openings: &[(Vec<u32>, Slot)], prefix: &[u32]| {
            openings.iter().find(|(tokens, _)| prefix.starts_with(tokens)).map(|it| it.1.0)
        };
        let unknown: Vec<&[u32]> =
            prefixes.iter().copied().filter(|prefix| known(&self.openings, prefix).is_none()).collect();
        for opening in openings(&unknown).iter().filter(|opening| !opening.tokens.is_empty()) {
            let slot = self.prefill(&[(None, opening.tokens)])?.remove(0);
            self.openings.push((opening.tokens.to_vec(), slot));
        }
        let slots =
            self.prefill(&prefixes.iter().map(|&prefix| (known(&self.openings, prefix), prefix)).collect::<Vec<_>>())?;
        // An opening that no prompt needs any more is let go, unless it is the newest.
        let older = self.openings.len().saturating_sub(1);
        let unused: Vec<_> = self.openings.extract_if(..older, |(_, slot)| self.users[&slot.id()].1 == 1).collect();
        unused.into_iter().for_each(|(_, slot)| self.release(slot));
        Ok(slots)
    }

    /// Opens a slot for each of (the opening that it starts with, all its tokens), and reads the rest.
    fn prefill(&mut self, sequences: &[(Option<Place>, &[u32])]) -> Result<Vec<Slot>> {
        let (mut slots, mut pieces) = (Vec::new(), Vec::new());
        for (index, (opening, tokens)) in sequences.iter().enumerate() {
            let place = opening.unwrap_or_default().child(self.fresh());
            pieces.extend(tokens[place.position..].chunks(PREFILL_TOKENS).map(|piece| (index, piece)));
            slots.push(self.open(place));
        }
        // Every piece of a sequence but its last is full, so no run holds two pieces of one.
        for run in runs(&pieces, PREFILL_TOKENS, |piece| piece.1.len()) {
            let mut batch = Batch::default();
            run.iter().for_each(|&(index, piece)| batch.push(&mut slots[index].0, piece));
            self.model.forward(&batch, &mut *self.cache, None)?;
        }
        Ok(slots)
    }

    /// One token for each request, from one forward pass.
    pub fn next(&mut self, requests: &mut [Request<'_>]) -> Result<Vec<Pick>> {
        self.kept.take_if(|kept| kept.tape.overflows_with(requests.iter().map(|request| request.tokens.len()).sum()));
        let mut batch = Batch::default();
        let mut last_rows = Vec::new();
        for Request { slot, tokens, .. } in requests.iter_mut() {
            let rows = batch.tokens.len()..batch.tokens.len() + tokens.len();
            last_rows.push(rows.end as u32 - 1);
            if let Some(Kept { tape, trails }) = &mut self.kept {
                trails
                    .entry(slot.id())
                    .or_insert((slot.position(), Vec::new()))
                    .1
                    .extend(rows.map(|row| (tape.passes(), row)));
            }
            batch.push(&mut slot.0, tokens);
        }
        let hidden = self.model.forward(&batch, &mut *self.cache, self.kept.as_mut().map(|kept| &mut kept.tape))?;
        let hidden = hidden.index_select(&Tensor::new(last_rows, hidden.device())?, 0)?;
        let sampling = self.sampling;
        let log_probs =
            self.model.log_probs(&hidden, if sampling.temperature > 0.0 { sampling.temperature } else { 1.0 })?;
        let draws: Vec<_> = requests.iter().map(|request| request.uniform).enumerate().collect();
        let picks = self.model.ops.pick(&log_probs, sampling, &draws)?;
        if picks.iter().all(|pick| pick.entropy.is_finite()) { Ok(picks) } else { Err(Error::NotFinite) }
    }

    /// Frees a sequence's keys and values, once nothing that was forked from it is left.
    pub fn release(&mut self, slot: Slot) {
        let mut next = Some(slot.id());
        while let Some((id, (parent, users))) = next.take().and_then(|id| Some((id, self.users.get_mut(&id)?))) {
            *users -= 1;
            if *users == 0 {
                next = *parent;
                self.users.remove(&id);
                self.cache.release(id);
            }
        }
    }

    /// `None` if the activations outgrew their allowance.
    pub fn into_kept(self) -> Option<Kept> {
        self.kept
    }
}
