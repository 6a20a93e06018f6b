//! Log-probs of recorded sequences and their gradient, with each prompt computed once.
//!
//! The sequences form a tree: an opening that several groups share, the rest of each group's prompt, and the
//! completions. Each level goes forward before the next and backward after it, so that the gradient of its keys and
//! values has been added up by then. A prompt's last token is the first row of each completion, so only completions
//! have an output.

use std::ops::Range;

use candle_core::Tensor;

use crate::decoder::{Batch, Place, runs};
use crate::openings::{common, openings};
use crate::ops::{Cache, Slope};
use crate::tape::{Replay, Row, Tape};
use crate::{Gradients, Kept, Model, Result};

/// The output head runs on this many tokens at a time, so memory does not grow with tokens x vocabulary.
pub(crate) const HEAD_TOKENS: usize = 144;

/// A sequence of which some tokens were sampled. The first token never is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sequence<'a> {
    /// Neighbours with the same `group` share their prompt.
    pub group: usize,
    pub tokens: &'a [u32],
    /// 1 where the token was sampled, and 0 elsewhere.
    pub mask: &'a [u8],
    /// The id of the slot that sampled it, to find it in `Pass::kept`.
    pub slot: Option<usize>,
}

/// A pass of a model over recorded sequences. Only `micro_batch` can change the rounding of its results.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub model: &'a Model,
    pub temperature: f32,
    /// The most tokens in a batch of prompts or completions, though it always holds one whole.
    pub micro_batch: usize,
    /// What a sampler kept with these very weights.
    pub kept: Option<&'a Kept>,
    /// Bytes for activations, `kept` included. With fewer, more is computed twice.
    pub allowance: usize,
}

/// The part of a sequence that follows its group's prompt.
struct Completion<'a> {
    index: usize,
    sequence: Sequence<'a>,
    /// Each of these positions predicts the token after it.
    positions: Range<usize>,
}

struct Group<'a> {
    prompt: &'a [u32],
    completions: Vec<Completion<'a>>,
}

fn groups<'a>(sequences: &[Sequence<'a>]) -> Vec<Group<'a>> {
    let sampled = |(index, sequence): (usize, &Sequence<'a>)| {
        let first = sequence.mask.iter().skip(1).position(|&mask| mask != 0)?;
        Some((index, *sequence, first..sequence.mask.iter().rposition(|&mask| mask != 0)?))
    };
    let members: Vec<_> = sequences.iter().enumerate().filter_map(sampled).collect();
    let groups = members.chunk_by(|a, b| a.1.group == b.1.group).map(|members| {
        let prompt = members.iter().fold(members[0].1.tokens, |prompt, it| common(prompt, &it.1.tokens[..it.2.start]));
        let completions = members.iter().map(|(index, sequence, predicting)| Completion {
            index: *index,
            sequence: *sequence,
            positions: prompt.len()..predicting.end,
        });
        Group { prompt, completions: completions.collect() }
    });
    groups.collect()
}

/// The state of one pass.
struct Walk<'a> {
    pass: Pass<'a>,
    cache: Box<dyn Cache>,
    slots: usize,
    gradients: Option<&'a mut Gradients>,
    slope: &'a mut dyn FnMut(usize, usize, f32) -> f32,
}

impl Pass<'_> {
    /// The log-prob of every sampled token of every sequence.
    pub fn log_probs(self, sequences: &[Sequence<'_>]) -> Result<Vec<Vec<f32>>> {
        let mut all = vec![Vec::new(); sequences.len()];
        let slope = &mut |sequence: usize, _, log_prob| {
            all[sequence].push(log_prob);
            0.0
        };
        Walk::new(self, None, slope).all(sequences)?;
        Ok(all)
    }

    /// Adds the gradient of a loss that is a sum over sampled tokens.
    ///
    /// `slope` is called for the tokens of each sequence in order, with the index of the sequence, the token's index
    /// among its sampled ones, and its log-prob. It returns the gradient of the loss by that log-prob.
    pub fn differentiate(
        self,
        sequences: &[Sequence<'_>],
        gradients: &mut Gradients,
        mut slope: impl FnMut(usize, usize, f32) -> f32,
    ) -> Result<()> {
        Walk::new(self, Some(gradients), &mut slope).all(sequences)
    }
}

impl<'a> Walk<'a> {
    fn new(
        mut pass: Pass<'a>,
        gradients: Option<&'a mut Gradients>,
        slope: &'a mut dyn FnMut(usize, usize, f32) -> f32,
    ) -> Self {
        pass.allowance = pass.allowance.saturating_sub(pass.kept.map_or(0, |kept| kept.tape.bytes()));
        Self { pass, cache: pass.model.training_cache(), slots: 0, gradients, slope }
    }

    fn all(&mut self, sequences: &[Sequence<'_>]) -> Result<()> {
        let (groups, most) = (groups(sequences), self.pass.micro_batch);
        for opening in openings(&groups.iter().map(|group| group.prompt).collect::<Vec<_>>()) {
            let groups: Vec<&Group> = opening.members.iter().map(|&member| &groups[member]).collect();
            self.behind(Place::default(), &[opening.tokens], |walk, places| {
                runs(&groups, most, |group| group.prompt.len() - opening.tokens.len()).try_for_each(|wave| {
                    let prompts: Vec<&[u32]> = wave.iter().map(|group| &group.prompt[opening.tokens.len()..]).collect();
                    walk.behind(places[0], &prompts, |walk, places| {
                        let completions = wave
                            .iter()
                            .zip(places)
                            .flat_map(|(group, &place)| group.completions.iter().map(move |it| (place, it)));
                        runs(&completions.collect::<Vec<_>>(), most, |it| it.1.positions.len())
                            .try_for_each(|run| walk.complete(run))
                    })
                })
            })?;
        }
        Ok(())
    }

    /// Adds a new sequence behind `parent` to a batch, and returns the place where it ends.
    fn push(&mut self, batch: &mut Batch, parent: Place, tokens: &[u32]) -> Place {
        self.slots += 1;
        let mut place = parent.child(self.slots);
        batch.push(&mut place, tokens);
        place
    }

    /// Goes forward, with a tape if there is to be a backward pass.
    fn forward(&mut self, batch: &Batch) -> Result<(Tensor, Tape)> {
        let mut tape = Tape::new(self.pass.model.architecture(), self.pass.allowance);
        Ok((self.pass.model.forward(batch, &mut *self.cache, self.gradients.is_some().then_some(&mut tape))?, tape))
    }

    /// Goes backward if there are gradients to add to, and frees the batch's keys and values.
    fn backward(&mut self, batch: &Batch, replay: Replay<'_>, dy: Tensor) -> Result<()> {
        if let Some(gradients) = &mut self.gradients {
            self.pass.model.backward(batch, &mut *self.cache, replay, dy, gradients)?;
        }
        batch.spans.iter().for_each(|span| self.cache.release(span.slot));
        Ok(())
    }

    /// Takes prefixes forward, lets `then` work behind them, and takes them backward.
    fn behind(
        &mut self,
        parent: Place,
        prefixes: &[&[u32]],
        then: impl FnOnce(&mut Self, &[Place]) -> Result<()>,
    ) -> Result<()> {
        let mut batch = Batch::default();
        let places: Vec<Place> = prefixes.iter().map(|prefix| self.push(&mut batch, parent, prefix)).collect();
        if batch.tokens.is_empty() {
            return then(self, &places);
        }
        let (hidden, tape) = self.forward(&batch)?;
        let allowance = self.pass.allowance;
        self.pass.allowance = allowance.saturating_sub(tape.bytes());
        then(self, &places)?;
        self.pass.allowance = allowance;
        self.backward(&batch, Replay { tape: &tape, rows: None }, hidden.zeros_like()?)
    }

    /// Where the sampler's tape has the rows of these completions, if it has them all.
    fn kept_rows(&self, completions: &[(Place, &Completion<'_>)]) -> Option<(&'a Tape, Vec<Row>)> {
        let (kept, mut rows) = (self.pass.kept?, Vec::new());
        for (_, Completion { sequence, positions, .. }) in completions {
            let (start, trail) = kept.trails.get(&sequence.slot?)?;
            rows.extend(trail.get(positions.start.checked_sub(*start)?..positions.end - start)?);
        }
        Some((&kept.tape, rows))
    }

    fn complete(&mut self, completions: &[(Place, &Completion<'_>)]) -> Result<()> {
        let mut batch = Batch::default();
        let mut sampled = Vec::new();
        for &(prompt, Completion { index, sequence, positions }) in completions {
            let predicting = positions.clone().filter(|position| sequence.mask[position + 1] != 0);
            sampled.extend(predicting.enumerate().map(|(nth, position)| Sampled {
                row: (batch.tokens.len() + position - positions.start) as u32,
                token: sequence.tokens[position + 1],
                sequence: *index,
                nth,
            }));
            self.push(&mut batch, prompt, &sequence.tokens[positions.clone()]);
        }
        let (model, kept, mut fresh) = (self.pass.model, self.kept_rows(completions), None);
        let (hidden, replay) = match &kept {
            Some((tape, rows)) => {
                let replay = Replay { tape, rows: Some(rows) };
                (replay.stream(model.ops, model.architecture().layers)?, replay)
            }
            None => {
                let (hidden, tape) = fresh.insert(self.forward(&batch)?);
                (hidden.clone(), Replay { tape, rows: None })
            }
        };
        let dy = self.head(&hidden, &sampled)?;
        self.backward(&batch, replay, dy)
    }

    /// Hands each sampled token's log-prob to `slope`, and returns the gradient by `hidden`.
    fn head(&mut self, hidden: &Tensor, sampled: &[Sampled]) -> Result<Tensor> {
        let Pass { model, temperature, .. } = self.pass;
        let rows = |sampled: &[Sampled]| Tensor::from_iter(sampled.iter().map(|it| it.row), hidden.device());
        let mut d_rows = Vec::new();
        for chunk in sampled.chunks(sampled.len().div_ceil(sampled.len().div_ceil(HEAD_TOKENS))) {
            let tokens: Vec<u32> = chunk.iter().map(|it| it.token).collect();
            let hidden = hidden.index_select(&rows(chunk)?, 0)?;
            let log_probs = model.log_probs(&hidden, temperature)?; // [chunk, vocab]
            let picked = log_probs.gather(&Tensor::new(tokens.as_slice(), hidden.device())?.unsqueeze(1)?, 1)?;
            let picked = picked.flatten_all()?.to_vec1::<f32>()?.into_iter().zip(chunk);
            let slopes = picked.enumerate().map(|(row, (log_prob, it))| Slope {
                row,
                token: it.token,
                slope: (self.slope)(it.sequence, it.nth, log_prob) / temperature,
            });
            let slopes: Vec<Slope> = slopes.collect();
            if let Some(gradients) = &mut self.gradients {
                let d_logits = model.ops.log_softmax_back(&log_probs, &slopes)?;
                d_rows.push(model.head_back(&hidden, &d_logits, gradients)?);
            }
        }
        let zeros = hidden.zeros_like()?;
        Ok(if d_rows.is_empty() { zeros } else { zeros.index_add(&rows(sampled)?, &Tensor::cat(&d_rows, 0)?, 0)? })
    }
}

/// A sampled token, the row of its batch that predicts it, and its place for `slope`.
struct Sampled {
    row: u32,
    token: u32,
    sequence: usize,
    nth: usize,
}
