//! The decoder's forward pass and, mirroring it line by line, its backward pass.

use candle_core::{DType, Result, Tensor};

use crate::Target::{Down, Gate, Key, Output, Query, Up, Value};
use crate::batch::Batch;
use crate::linear::Input;
use crate::model::{Block, Id};
use crate::ops::Cache;
use crate::tape::{Mlp, Replay, Tape};
use crate::{Gradients, Model};

/// Cosines and sines of each token's rotary angles, `[tokens, head size / 2]`.
type Angles = [Tensor; 2];

/// What a block computes on the way to its attention.
struct Projected {
    input: Input<3>,
    /// Queries and keys before their norms and their turn.
    plain: [Tensor; 2],
    qkv: [Tensor; 3],
}

impl Model {
    /// The last block's output, `[tokens, hidden]`. Keys and values go to `cache`, and activations to `tape`.
    pub(crate) fn forward(&self, batch: &Batch, cache: &mut dyn Cache, mut tape: Option<&mut Tape>) -> Result<Tensor> {
        let (angles, _awake) = (self.angles(batch)?, self.ops.awake());
        let tokens = Tensor::new(batch.tokens.as_slice(), self.device())?;
        let mut x = self.weight(self.embedding).tensor.index_select(&tokens, 0)?.to_dtype(DType::F32)?;
        tape.iter_mut().for_each(|tape| tape.begin(batch.tokens.len()));
        for (layer, block) in self.blocks.iter().enumerate() {
            let attended = cache.attend(layer, &batch.spans, self.qkv(block, &x, &angles)?.qkv.each_ref())?;
            let mlp @ [middle, gate, up] = &self.mlp(block, &x, attended)?;
            let [down] = self.project(&self.input(block, [Down], self.ops.swiglu(gate, up)?)?)?;
            tape.iter_mut().for_each(|tape| tape.push(&x, Some(mlp)));
            x = self.ops.add(middle, 1.0, &down)?;
        }
        tape.iter_mut().for_each(|tape| tape.push(&x, None));
        Ok(x)
    }

    /// Leaves in `cache` what `forward` would, from the inputs of the blocks and at a small part of the cost.
    pub(crate) fn refill(&self, batch: &Batch, cache: &mut dyn Cache, replay: Replay<'_>) -> Result<()> {
        let angles = self.angles(batch)?;
        for (layer, block) in self.blocks.iter().enumerate() {
            let normed = self.norm(block.attention_norm, &replay.stream(self.ops, layer)?)?;
            let [k, v] = self.project(&self.input(block, [Key, Value], normed)?)?;
            cache.store(layer, &batch.spans, [&self.turn(block, 1, &k, &angles)?, &v])?;
        }
        Ok(())
    }

    fn qkv(&self, block: &Block, x: &Tensor, angles: &Angles) -> Result<Projected> {
        let input = self.input(block, [Query, Key, Value], self.norm(block.attention_norm, x)?)?;
        let [q, k, v] = self.project(&input)?;
        let qkv = [self.turn(block, 0, &q, angles)?, self.turn(block, 1, &k, angles)?, v];
        Ok(Projected { input, plain: [q, k], qkv })
    }

    /// Normalises each head of the queries (0) or keys (1) where the model does that, and turns it.
    fn turn(&self, block: &Block, which: usize, x: &Tensor, [cos, sin]: &Angles) -> Result<Tensor> {
        let Some(norms) = block.head_norms else { return self.ops.rotate(x, cos, sin) };
        self.ops.rotate(&self.norm(norms[which], &self.by_head(x)?)?.reshape(x.shape())?, cos, sin)
    }

    fn mlp(&self, block: &Block, x: &Tensor, attended: Tensor) -> Result<Mlp> {
        let [output] = self.project(&self.input(block, [Output], attended)?)?;
        let middle = self.ops.add(x, 1.0, &output)?;
        let [gate, up] = self.project(&self.input(block, [Gate, Up], self.norm(block.mlp_norm, &middle)?)?)?;
        Ok([middle, gate, up])
    }

    /// Adds to `gradients`, given the gradient `dy` by the output of `forward`.
    pub(crate) fn backward(
        &self,
        batch: &Batch,
        cache: &mut dyn Cache,
        replay: Replay<'_>,
        mut dy: Tensor,
        gradients: &mut Gradients,
    ) -> Result<()> {
        let (ops, _awake) = (self.ops, self.ops.awake());
        let angles = self.angles(batch)?;
        let (cos, sin) = (&angles[0], &(&angles[1] * -1.0)?);
        for (layer, block) in self.blocks.iter().enumerate().rev() {
            let x = replay.stream(ops, layer)?;
            let Projected { input, plain, qkv: [q, k, v] } = self.qkv(block, &x, &angles)?;
            let [middle, gate, up] = match replay.mlp(ops, layer)? {
                Some(mlp) => cache.store(layer, &batch.spans, [&k, &v]).map(|()| mlp)?,
                None => self.mlp(block, &x, cache.attend(layer, &batch.spans, [&q, &k, &v])?)?,
            };

            let d_swiglu = self.project_back(block, [Down], ops.swiglu(&gate, &up)?, [&dy], gradients)?;
            let [d_gate, d_up] = ops.swiglu_back(&gate, &up, &d_swiglu)?;
            let normed = self.norm(block.mlp_norm, &middle)?;
            let d_normed = self.project_back(block, [Gate, Up], normed, [&d_gate, &d_up], gradients)?;
            let d_middle = ops.add(&dy, 1.0, &self.norm_back(block.mlp_norm, &middle, &d_normed, gradients)?)?;

            // Attention's output is not kept, because its backward pass gives it almost for nothing.
            let (d_attended, outputs) = self.input_back(block, [Output], [&d_middle])?;
            let [attended, dq, dk, dv] = cache.attend_back(layer, &batch.spans, &q, &d_attended)?;
            self.weights_back(&self.input(block, [Output], attended)?, &outputs, gradients)?;

            let mut turn_back = |which: usize, dy: &Tensor| {
                let dy = ops.rotate(dy, cos, sin)?;
                let Some(norms) = block.head_norms else { return Ok(dy) };
                let [x, by_head] = [self.by_head(&plain[which])?, self.by_head(&dy)?];
                self.norm_back(norms[which], &x, &by_head, gradients)?.reshape(dy.shape())
            };
            let (dq, dk) = (turn_back(0, &dq)?, turn_back(1, &dk)?);
            let (d_normed, outputs) = self.input_back(block, [Query, Key, Value], [&dq, &dk, &dv])?;
            self.weights_back(&input, &outputs, gradients)?;
            dy = ops.add(&d_middle, 1.0, &self.norm_back(block.attention_norm, &x, &d_normed, gradients)?)?;
        }
        if let Some(gradient) = gradients.of(self.embedding) {
            let trained =
                (0..).zip(&batch.tokens).filter(|&(_, &token)| Some(token.into()) != self.architecture().padding);
            let (rows, tokens): (Vec<u32>, Vec<u32>) = trained.unzip();
            if !rows.is_empty() {
                let dy = dy.index_select(&Tensor::new(rows, dy.device())?, 0)?;
                let tokens = Tensor::new(tokens, dy.device())?.unsqueeze(1)?.broadcast_as(dy.shape())?.contiguous()?;
                gradient.scatter_add_set(&tokens, &dy, 0)?;
            }
        }
        Ok(())
    }

    /// `[rows, vocab]`, for some rows of the output of `forward`.
    pub(crate) fn log_probs(&self, rows: &Tensor, temperature: f32) -> Result<Tensor> {
        let logits = self.ops.linear(&[(&self.norm(self.final_norm, rows)?, self.weight(self.head))])?;
        self.ops.log_softmax(&logits, temperature)
    }

    /// The gradient by those rows, given the one by their logits.
    pub(crate) fn head_back(&self, rows: &Tensor, d_logits: &Tensor, gradients: &mut Gradients) -> Result<Tensor> {
        if let Some(gradient) = gradients.of(self.head) {
            self.ops.add_outer(gradient, d_logits, &self.norm(self.final_norm, rows)?)?;
        }
        let d_normed = self.ops.linear_back(&[(d_logits, self.weight(self.head))])?;
        self.norm_back(self.final_norm, rows, &d_normed, gradients)
    }

    fn angles(&self, batch: &Batch) -> Result<Angles> {
        let frequencies = self.architecture().frequencies();
        let positions = batch.spans.iter().flat_map(|span| span.position..span.position + span.rows);
        let angles =
            positions.flat_map(|position| frequencies.iter().map(move |frequency| position as f32 * frequency));
        let angles = Tensor::from_iter(angles, self.device())?.reshape(((), frequencies.len()))?;
        Ok([angles.cos()?, angles.sin()?])
    }

    /// One row for each head of each token.
    fn by_head(&self, x: &Tensor) -> Result<Tensor> {
        x.reshape(((), self.architecture().heads.size))
    }

    fn norm(&self, gain: Id, x: &Tensor) -> Result<Tensor> {
        self.ops.rms_norm(x, &self.weight(gain).tensor, self.architecture().norm_eps)
    }

    fn norm_back(&self, gain: Id, x: &Tensor, dy: &Tensor, gradients: &mut Gradients) -> Result<Tensor> {
        let eps = self.architecture().norm_eps;
        if let Some(gradient) = gradients.of(gain) {
            *gradient = self.ops.add(gradient, 1.0, &self.ops.rms_norm_gain_back(x, eps, dy)?)?;
        }
        self.ops.rms_norm_back(x, &self.weight(gain).tensor, eps, dy)
    }
}
