//! The decoder's forward pass and, mirroring it line by line, its backward pass.

use candle_core::{DType, Device, Result, Tensor};

use crate::Target::{self, Down, Gate, Key, Output, Query, Up, Value};
use crate::model::{Block, Id};
use crate::ops::{Cache, Span};
use crate::{Gradients, Lora, Model};

/// New tokens of several sequences, one after the other, with no padding.
#[derive(Default)]
pub(crate) struct Batch {
    pub tokens: Vec<u32>,
    pub spans: Vec<Span>,
}

impl Batch {
    pub fn push(&mut self, slot: usize, prefix: Option<usize>, position: usize, tokens: &[u32]) {
        self.tokens.extend_from_slice(tokens);
        self.spans.push(Span { slot, prefix, position, rows: tokens.len() });
    }
}

/// Cuts items into runs of at most `most` tokens; an item that is longer than that makes a run of its own.
pub(crate) fn runs<T>(items: &[T], most: usize, tokens: impl Fn(&T) -> usize) -> impl Iterator<Item = &[T]> {
    let mut rest = items;
    std::iter::from_fn(move || {
        let mut total = 0;
        let fit = rest.iter().take_while(|item| {
            total += tokens(item);
            total <= most
        });
        rest.split_off(..fit.count().max(1))
    })
}

/// What the backward pass of linear layers that share an input needs: that input, and each adapter's `scale · x Aᵀ`.
struct Projected<const N: usize> {
    targets: [Target; N],
    input: Tensor,
    low_rank: [Option<Tensor>; N],
}

/// What the backward pass needs of one block.
struct BlockTape {
    x: Tensor,
    qkv: Projected<3>,
    q: Tensor,
    output: Projected<1>,
    middle: Tensor,
    gate_up: Projected<2>,
    gate: Tensor,
    up: Tensor,
    down: Projected<1>,
}

#[derive(Default)]
pub(crate) struct Tape(Vec<BlockTape>);

impl Model {
    /// The last block's output, `[tokens, hidden]`. Keys and values go to `cache`, and activations to `tape`.
    pub(crate) fn forward(&self, batch: &Batch, cache: &mut dyn Cache, mut tape: Option<&mut Tape>) -> Result<Tensor> {
        let ops = self.ops;
        let [cos, sin] = self.angles(batch)?;
        let tokens = Tensor::new(batch.tokens.as_slice(), &Device::Cpu)?;
        let mut x = self.weight(self.embedding).tensor.index_select(&tokens, 0)?.to_dtype(DType::F32)?;
        for (layer, block) in self.blocks.iter().enumerate() {
            let ([q, k, v], qkv) = self.project(block, [Query, Key, Value], self.norm(block.attention_norm, &x)?)?;
            let (q, k) = (ops.rotate(&q, &cos, &sin)?, ops.rotate(&k, &cos, &sin)?);
            let attended = cache.attend(layer, &batch.spans, [&q, &k, &v])?; // [tokens, heads * size]
            let ([mixed], output) = self.project(block, [Output], attended)?;
            let middle = ops.add(&x, 1.0, &mixed)?;

            let ([gate, up], gate_up) = self.project(block, [Gate, Up], self.norm(block.mlp_norm, &middle)?)?;
            let ([change], down) = self.project(block, [Down], ops.swiglu(&gate, &up)?)?;
            let y = ops.add(&middle, 1.0, &change)?;
            if let Some(Tape(blocks)) = &mut tape {
                blocks.push(BlockTape { x, qkv, q, output, middle, gate_up, gate, up, down });
            }
            x = y;
        }
        Ok(x)
    }

    /// Adds to `gradients`, given the gradient `dy` by the output of `forward`.
    pub(crate) fn backward(
        &self,
        batch: &Batch,
        cache: &mut dyn Cache,
        tape: Tape,
        mut dy: Tensor,
        gradients: &mut Gradients,
    ) -> Result<()> {
        let ops = self.ops;
        let [cos, sin] = self.angles(batch)?;
        let sin = sin.neg()?;
        for (layer, (block, tape)) in self.blocks.iter().zip(tape.0).enumerate().rev() {
            let d_swiglu = self.project_back(block, &tape.down, [&dy], gradients)?;
            let [d_gate, d_up] = ops.swiglu_back(&tape.gate, &tape.up, &d_swiglu)?;
            let d_normed = self.project_back(block, &tape.gate_up, [&d_gate, &d_up], gradients)?;
            let d_middle = ops.add(&dy, 1.0, &self.norm_back(block.mlp_norm, &tape.middle, &d_normed, gradients)?)?;

            let d_attended = self.project_back(block, &tape.output, [&d_middle], gradients)?;
            let [dq, dk, dv] = cache.attend_back(layer, &batch.spans, &tape.q, &d_attended)?;
            let (dq, dk) = (ops.rotate(&dq, &cos, &sin)?, ops.rotate(&dk, &cos, &sin)?);
            let d_normed = self.project_back(block, &tape.qkv, [&dq, &dk, &dv], gradients)?;
            dy = ops.add(&d_middle, 1.0, &self.norm_back(block.attention_norm, &tape.x, &d_normed, gradients)?)?;
        }
        if let Some(gradient) = gradients.of(self.embedding) {
            *gradient = gradient.index_add(&Tensor::new(batch.tokens.as_slice(), dy.device())?, &dy, 0)?;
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

    /// Cosines and sines of each token's rotary angles, `[tokens, head size / 2]`, in f32 as transformers has them.
    fn angles(&self, batch: &Batch) -> Result<[Tensor; 2]> {
        let (theta, half) = (self.architecture().rope_theta, self.architecture().heads.size / 2);
        let frequencies: Vec<f32> = (0..half).map(|i| theta.powf(i as f32 / half as f32).recip()).collect();
        let positions = batch.spans.iter().flat_map(|span| span.position..span.position + span.rows);
        let angles =
            positions.flat_map(|position| frequencies.iter().map(move |frequency| position as f32 * frequency));
        let angles = Tensor::from_iter(angles, &Device::Cpu)?.reshape(((), half))?;
        Ok([angles.cos()?, angles.sin()?])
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

    fn lora_scale(&self) -> f64 {
        self.lora.as_ref().map_or(0.0, Lora::scale)
    }

    /// Applies linear layers that share an input.
    fn project<const N: usize>(
        &self,
        block: &Block,
        targets: [Target; N],
        input: Tensor,
    ) -> Result<([Tensor; N], Projected<N>)> {
        let mut outputs = targets.map(|_| input.clone());
        let mut low_rank = targets.map(|_| None);
        for ((target, output), low_rank) in targets.into_iter().zip(&mut outputs).zip(&mut low_rank) {
            let linear = block.linears[target as usize];
            let mut terms = vec![(&input, self.weight(linear.weight))];
            if let Some([a, b]) = linear.adapter {
                let low = (self.ops.linear(&[(&input, self.weight(a))])? * self.lora_scale())?;
                terms.push((low_rank.insert(low), self.weight(b)));
            }
            *output = self.ops.linear(&terms)?;
        }
        Ok((outputs, Projected { targets, input, low_rank }))
    }

    /// The gradient by the shared input.
    fn project_back<const N: usize>(
        &self,
        block: &Block,
        tape: &Projected<N>,
        dys: [&Tensor; N],
        gradients: &mut Gradients,
    ) -> Result<Tensor> {
        let mut add =
            |id, dy: &Tensor, x: &Tensor| gradients.of(id).map_or(Ok(()), |sum| self.ops.add_outer(sum, dy, x));
        let mut terms = Vec::new();
        for ((target, low_rank), dy) in tape.targets.into_iter().zip(&tape.low_rank).zip(dys) {
            let linear = block.linears[target as usize];
            add(linear.weight, dy, &tape.input)?;
            terms.push((dy.clone(), self.weight(linear.weight)));
            if let (Some([a, b]), Some(low)) = (linear.adapter, low_rank) {
                let d_low = (self.ops.linear_back(&[(dy, self.weight(b))])? * self.lora_scale())?;
                add(b, dy, low)?;
                add(a, &d_low, &tape.input)?;
                terms.push((d_low, self.weight(a)));
            }
        }
        self.ops.linear_back(&terms.iter().map(|(dy, weight)| (dy, *weight)).collect::<Vec<_>>())
    }
}
