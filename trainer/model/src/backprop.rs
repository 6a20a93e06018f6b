//! Log-probs of recorded sequences and their gradient, with each group's prompt computed once.
//!
//! A few groups make a wave. Its prompts go forward together; its completions go forward and backward in
//! micro-batches, which add up the gradient of the prompts' keys and values; and the prompts go backward last.
//! A prompt's last token is the first row of each completion, so a shared prefix has no output of its own.

use std::ops::Range;

use candle_core::{DType, Device, Tensor};

use crate::decoder::{Batch, Tape, runs};
use crate::ops::Cache;
use crate::{Gradients, Model, Result};

/// The most prompt tokens in a wave. Fixed, so that the order of sums does not depend on the memory at hand.
const WAVE_TOKENS: usize = 256;
/// The output head runs on this many tokens at a time, so memory does not grow with tokens x vocabulary.
const HEAD_TOKENS: usize = 144;

/// A sequence of which some tokens were sampled. The first token never is.
#[derive(Clone, Copy, Debug)]
pub struct Sequence<'a> {
    /// Neighbours with the same `group` share their common opening.
    pub group: usize,
    pub tokens: &'a [u32],
    /// 1 where the token was sampled, and 0 elsewhere.
    pub mask: &'a [u8],
}

/// A pass of a model over recorded sequences.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub model: &'a Model,
    pub temperature: f32,
    /// The most tokens in a micro-batch, though it always holds one whole sequence.
    pub micro_batch: usize,
}

/// The part of a sequence that follows its group's prefix.
struct Completion<'a> {
    index: usize,
    sequence: Sequence<'a>,
    prefix: Option<usize>,
    /// Each of these positions predicts the token after it.
    positions: Range<usize>,
}

struct Group<'a> {
    slot: usize,
    prefix: &'a [u32],
    completions: Vec<Completion<'a>>,
}

/// Takes the index of a sequence, the index of a token among its sampled ones, and that token's log-prob.
/// Returns the gradient of the loss by the log-prob.
type Visit<'a> = dyn FnMut(usize, usize, f32) -> f32 + 'a;

/// A sequence's slot is its index, and the prefixes take the slots after those.
fn groups<'a>(sequences: &[Sequence<'a>]) -> Vec<Group<'a>> {
    let sampled = |(index, sequence): (usize, &Sequence<'a>)| {
        let first = sequence.mask.iter().skip(1).position(|&mask| mask != 0)?;
        Some((index, *sequence, first..sequence.mask.iter().rposition(|&mask| mask != 0)?))
    };
    let members: Vec<_> = sequences.iter().enumerate().filter_map(sampled).collect();
    let groups = members.chunk_by(|a, b| a.1.group == b.1.group).enumerate().map(|(number, members)| {
        let prefix = members.iter().fold(members[0].1.tokens, |prefix, (_, sequence, predicting)| {
            &prefix[..prefix.iter().zip(&sequence.tokens[..predicting.start]).take_while(|(a, b)| a == b).count()]
        });
        let slot = sequences.len() + number;
        let completions = members.iter().map(|(index, sequence, predicting)| Completion {
            index: *index,
            sequence: *sequence,
            prefix: (!prefix.is_empty()).then_some(slot),
            positions: prefix.len()..predicting.end,
        });
        Group { slot, prefix, completions: completions.collect() }
    });
    groups.collect()
}

impl Pass<'_> {
    /// The log-prob of every sampled token of every sequence.
    pub fn log_probs(self, sequences: &[Sequence<'_>]) -> Result<Vec<Vec<f32>>> {
        let mut all = vec![Vec::new(); sequences.len()];
        self.run(sequences, None, &mut |sequence, _, log_prob| {
            all[sequence].push(log_prob);
            0.0
        })?;
        Ok(all)
    }

    /// Adds the gradient of a loss that is a sum over sampled tokens.
    ///
    /// `slope` is called for each of them in order, with the index of its sequence, its index among that sequence's
    /// sampled tokens, and its log-prob. It returns the gradient of the loss by that log-prob.
    pub fn differentiate(
        self,
        sequences: &[Sequence<'_>],
        gradients: &mut Gradients,
        mut slope: impl FnMut(usize, usize, f32) -> f32,
    ) -> Result<()> {
        self.run(sequences, Some(gradients), &mut slope)
    }

    fn run(
        self,
        sequences: &[Sequence<'_>],
        mut gradients: Option<&mut Gradients>,
        visit: &mut Visit<'_>,
    ) -> Result<()> {
        let model = self.model;
        for wave in runs(&groups(sequences), WAVE_TOKENS, |group| group.prefix.len()) {
            let cache = &mut *model.ops.cache(model.architecture().heads);
            let (mut prompts, mut tape) = (Batch::default(), Tape::default());
            for group in wave.iter().filter(|group| !group.prefix.is_empty()) {
                prompts.push(group.slot, None, 0, group.prefix);
            }
            if !prompts.tokens.is_empty() {
                model.forward(&prompts, cache, gradients.is_some().then_some(&mut tape))?;
            }
            let completions: Vec<&Completion> = wave.iter().flat_map(|group| &group.completions).collect();
            for micro_batch in runs(&completions, self.micro_batch, |completion| completion.positions.len()) {
                self.complete(micro_batch, cache, gradients.as_deref_mut(), visit)?;
            }
            if let Some(gradients) = gradients.as_deref_mut().filter(|_| !prompts.tokens.is_empty()) {
                let dy = Tensor::zeros((prompts.tokens.len(), model.architecture().hidden), DType::F32, &Device::Cpu)?;
                model.backward(&prompts, cache, tape, dy, gradients)?;
            }
        }
        Ok(())
    }

    fn complete(
        self,
        completions: &[&Completion<'_>],
        cache: &mut dyn Cache,
        mut gradients: Option<&mut Gradients>,
        visit: &mut Visit<'_>,
    ) -> Result<()> {
        let model = self.model;
        let mut batch = Batch::default();
        // For each sampled token: the row that predicts it, the token, and its place for `visit`.
        let (mut rows, mut tokens, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for Completion { index, sequence, prefix, positions } in completions {
            let predicting = positions.clone().filter(|position| sequence.mask[position + 1] != 0);
            for (nth, position) in predicting.enumerate() {
                rows.push((batch.tokens.len() + position - positions.start) as u32);
                tokens.push(sequence.tokens[position + 1]);
                places.push((*index, nth));
            }
            batch.push(*index, *prefix, positions.start, &sequence.tokens[positions.clone()]);
        }
        let mut tape = Tape::default();
        let hidden = model.forward(&batch, cache, gradients.is_some().then_some(&mut tape))?;

        let size = rows.len().div_ceil(rows.len().div_ceil(HEAD_TOKENS));
        let mut d_rows = Vec::new();
        for ((rows, tokens), places) in rows.chunks(size).zip(tokens.chunks(size)).zip(places.chunks(size)) {
            let hidden = hidden.index_select(&Tensor::new(rows, hidden.device())?, 0)?;
            let log_probs = model.log_probs(&hidden, self.temperature)?; // [chunk, vocab]
            let picked = log_probs.gather(&Tensor::new(tokens, hidden.device())?.unsqueeze(1)?, 1)?;
            let picked = picked.flatten_all()?.to_vec1::<f32>()?.into_iter().zip(places);
            let slopes: Vec<f32> =
                picked.map(|(log_prob, &(index, nth))| visit(index, nth, log_prob) / self.temperature).collect();
            if let Some(gradients) = gradients.as_deref_mut() {
                let d_logits = model.ops.log_softmax_back(&log_probs, tokens, &slopes)?;
                d_rows.push(model.head_back(&hidden, &d_logits, gradients)?);
            }
        }
        if let Some(gradients) = gradients {
            let rows = Tensor::new(rows, hidden.device())?;
            let dy = hidden.zeros_like()?.index_add(&rows, &Tensor::cat(&d_rows, 0)?, 0)?;
            model.backward(&batch, cache, tape, dy, gradients)?;
        }
        completions.iter().for_each(|completion| cache.release(completion.index));
        Ok(())
    }
}
