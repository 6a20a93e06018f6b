//! The decoder's forward pass and, mirroring it line by line, its backward pass.

use candle_core::{DType, Error, Result, Tensor};

use crate::Target::{self, Down, Gate, Key, Output, Query, Up, Value};
use crate::model::{Block, Id, Linear};
use crate::ops::{Cache, Span};
use crate::tape::{Mlp, Replay, Tape};
use crate::{Gradients, Lora, Model};

/// New tokens of several sequences, one after the other, with no padding.
#[derive(Default)]
pub(crate) struct Batch {
    pub tokens: Vec<u32>,
    pub spans: Vec<Span>,
}

/// Where the next token of a sequence goes. The default is before the start of everything.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Place {
    pub slot: usize,
    pub parent: Option<usize>,
    pub position: usize,
    /// Whether the slot holds any token. An empty one is nobody's parent.
    filled: bool,
}

impl Place {
    /// The start of a new slot that continues from here.
    pub fn child(self, slot: usize) -> Self {
        Self {
            slot,
            parent: if self.filled { Some(self.slot) } else { self.parent },
            position: self.position,
            filled: false,
        }
    }
}

impl Batch {
    /// Adds tokens at a place, and moves the place past them.
    pub fn push(&mut self, place: &mut Place, tokens: &[u32]) {
        if !tokens.is_empty() {
            self.tokens.extend_from_slice(tokens);
            self.spans.push(Span {
                slot: place.slot,
                parent: place.parent,
                position: place.position,
                rows: tokens.len(),
            });
            place.position += tokens.len();
            place.filled = true;
        }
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

/// The input that some linear layers share, and each one's `scale · input · Aᵀ` where it has an adapter.
struct Input<const N: usize> {
    linears: [Linear; N],
    tensor: Tensor,
    low_rank: [Option<Tensor>; N],
}

/// All that one block computes on the way to its last product.
struct Activations {
    qkv: Input<3>,
    /// Before the norms of their heads.
    qk: [Tensor; 2],
    q: Tensor,
    output: Input<1>,
    gate_up: Input<2>,
    mlp: Mlp,
    down: Input<1>,
}

impl Model {
    /// The last block's output, `[tokens, hidden]`. Keys and values go to `cache`, and activations to `tape`.
    pub(crate) fn forward(&self, batch: &Batch, cache: &mut dyn Cache, mut tape: Option<&mut Tape>) -> Result<Tensor> {
        let angles = self.angles(batch)?;
        let tokens = Tensor::new(batch.tokens.as_slice(), self.device())?;
        let mut x = self.weight(self.embedding).tensor.index_select(&tokens, 0)?.to_dtype(DType::F32)?;
        tape.iter_mut().for_each(|tape| tape.begin(batch.tokens.len()));
        for layer in 0..self.blocks.len() {
            let Activations { mlp, down, .. } = self.block(layer, &x, None, batch, &angles, cache)?;
            let y = self.ops.add(&mlp[0], 1.0, &self.project(&down)?[0])?;
            if let Some(tape) = &mut tape {
                tape.push(&x, Some(mlp));
            }
            x = y;
        }
        tape.iter_mut().for_each(|tape| tape.push(&x, None));
        Ok(x)
    }

    /// Computes a block from its input `x`, all but what is `known`.
    fn block(
        &self,
        layer: usize,
        x: &Tensor,
        known: Option<Mlp>,
        batch: &Batch,
        [cos, sin]: &[Tensor; 2],
        cache: &mut dyn Cache,
    ) -> Result<Activations> {
        let (ops, block) = (self.ops, &self.blocks[layer]);
        let qkv = self.input(block, [Query, Key, Value], self.norm(block.attention_norm, x)?)?;
        let [q, k, v] = self.project(&qkv)?;
        let qk = [q, k];
        let turn = |i: usize| match block.head_norms {
            Some(norms) => ops.rotate(&self.norm(norms[i], &self.by_head(&qk[i])?)?.reshape(qk[i].shape())?, cos, sin),
            None => ops.rotate(&qk[i], cos, sin),
        };
        let (q, k) = (turn(0)?, turn(1)?);
        let output = self.input(block, [Output], cache.attend(layer, &batch.spans, [&q, &k, &v])?)?;
        let middle = match &known {
            Some([middle, ..]) => middle.clone(),
            None => ops.add(x, 1.0, &self.project(&output)?[0])?,
        };
        let gate_up = self.input(block, [Gate, Up], self.norm(block.mlp_norm, &middle)?)?;
        let [gate, up] = known.map_or_else(|| self.project(&gate_up), |[_, gate, up]| Ok([gate, up]))?;
        let down = self.input(block, [Down], ops.swiglu(&gate, &up)?)?;
        Ok(Activations { qkv, qk, q, output, gate_up, mlp: [middle, gate, up], down })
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
        let ops = self.ops;
        let angles = self.angles(batch)?;
        let (cos, sin) = (&angles[0], &(&angles[1] * -1.0)?);
        for (layer, block) in self.blocks.iter().enumerate().rev() {
            let x = replay.stream(ops, layer)?;
            let Activations { qkv, qk, q, output, gate_up, mlp: [middle, gate, up], down } =
                self.block(layer, &x, replay.mlp(ops, layer)?, batch, &angles, cache)?;

            let d_swiglu = self.project_back(&down, [&dy], gradients)?;
            let [d_gate, d_up] = ops.swiglu_back(&gate, &up, &d_swiglu)?;
            let d_normed = self.project_back(&gate_up, [&d_gate, &d_up], gradients)?;
            let d_middle = ops.add(&dy, 1.0, &self.norm_back(block.mlp_norm, &middle, &d_normed, gradients)?)?;

            let d_attended = self.project_back(&output, [&d_middle], gradients)?;
            let [_, dq, dk, dv] = cache.attend_back(layer, &batch.spans, &q, &d_attended)?;
            let mut turn_back = |i: usize, dy: &Tensor| {
                let dy = ops.rotate(dy, cos, sin)?;
                let Some(norms) = block.head_norms else { return Ok(dy) };
                self.norm_back(norms[i], &self.by_head(&qk[i])?, &self.by_head(&dy)?, gradients)?.reshape(dy.shape())
            };
            let (dq, dk) = (turn_back(0, &dq)?, turn_back(1, &dk)?);
            let d_normed = self.project_back(&qkv, [&dq, &dk, &dv], gradients)?;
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

    /// Cosines and sines of each token's rotary angles, `[tokens, head size / 2]`, in f32 as transformers has them.
    fn angles(&self, batch: &Batch) -> Result<[Tensor; 2]> {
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

    fn lora_scale(&self) -> f64 {
        self.lora.as_ref().map_or(0.0, Lora::scale)
    }

    fn input<const N: usize>(&self, block: &Block, targets: [Target; N], tensor: Tensor) -> Result<Input<N>> {
        let linears = targets.map(|target| block.linears[target as usize]);
        let adapters = linears.iter().filter_map(|linear| linear.adapter);
        let mut lows =
            self.ops.linears(&adapters.map(|[a, _]| vec![(&tensor, self.weight(a))]).collect::<Vec<_>>())?.into_iter();
        let mut low_rank = targets.map(|_| None);
        for (low, _) in low_rank.iter_mut().zip(linears).filter(|(_, linear)| linear.adapter.is_some()) {
            *low = lows.next().map(|low| low * self.lora_scale()).transpose()?;
        }
        Ok(Input { linears, tensor, low_rank })
    }

    /// Applies linear layers that share an input.
    fn project<const N: usize>(&self, input: &Input<N>) -> Result<[Tensor; N]> {
        let terms = input.linears.iter().zip(&input.low_rank).map(|(linear, low)| {
            let adapter = low.as_ref().zip(linear.adapter).map(|(low, [_, b])| (low, self.weight(b)));
            [(&input.tensor, self.weight(linear.weight))].into_iter().chain(adapter).collect()
        });
        let mut products = self.ops.linears(&terms.collect::<Vec<_>>())?;
        for (product, linear) in products.iter_mut().zip(&input.linears) {
            if let Some(bias) = linear.bias {
                *product = self.ops.shift(product, &self.weight(bias).tensor)?;
            }
        }
        products.try_into().map_err(|_| Error::msg("a product is missing"))
    }

    /// The gradient by the shared input.
    fn project_back<const N: usize>(
        &self,
        input: &Input<N>,
        dys: [&Tensor; N],
        gradients: &mut Gradients,
    ) -> Result<Tensor> {
        for (linear, dy) in input.linears.iter().zip(dys) {
            if let Some(gradient) = linear.bias.and_then(|bias| gradients.of(bias)) {
                *gradient = self.ops.add(gradient, 1.0, &dy.sum(0)?)?;
            }
        }
        let mut add =
            |id, dy: &Tensor, x: &Tensor| gradients.of(id).map_or(Ok(()), |sum| self.ops.add_outer(sum, dy, x));
        let mut terms = Vec::new();
        for ((linear, low_rank), dy) in input.linears.iter().zip(&input.low_rank).zip(dys) {
            add(linear.weight, dy, &input.tensor)?;
            terms.push((dy.clone(), self.weight(linear.weight)));
            if let (Some([a, b]), Some(low)) = (linear.adapter, low_rank) {
                let d_low = (self.ops.linear_back(&[(dy, self.weight(b))])? * self.lora_scale())?;
                add(b, dy, low)?;
                add(a, &d_low, &input.tensor)?;
                terms.push((d_low, self.weight(a)));
            }
        }
        self.ops.linear_back(&terms.iter().map(|(dy, weight)| (dy, *weight)).collect::<Vec<_>>())
    }
}
