//! Every operation in candle ops: the reference for the tuned form, on any device.

use std::collections::HashMap;

use candle_core::{D, DType, Error, Result, Tensor};
use candle_nn::ops;

use super::{Adam, Cache, Lineage, Ops, Room, Slope, Span, Weight, with_offsets};
use crate::architecture::Heads;
use crate::{Pick, Sampling};

/// Attention scores are made for this many tokens at a time, so that they never fill tokens x tokens.
const QUERY_CHUNK: usize = 128;

pub(super) struct Portable;

fn sum(mut terms: impl Iterator<Item = Result<Tensor>>) -> Result<Tensor> {
    let first = terms.next().ok_or_else(|| Error::msg("a product needs a term"))??;
    terms.try_fold(first, |total, term| total + term?)
}

impl Ops for Portable {
    fn weight(&self, tensor: Tensor) -> Result<Weight> {
        Ok(Weight { tensor: tensor.to_dtype(DType::F32)?, panels: None, transposed: None })
    }

    fn linear(&self, terms: &[(&Tensor, &Weight)]) -> Result<Tensor> {
        sum(terms.iter().map(|(x, weight)| x.matmul(&weight.tensor.t()?)))
    }

    fn linear_back(&self, terms: &[(&Tensor, &Weight)]) -> Result<Tensor> {
        sum(terms.iter().map(|(dy, weight)| dy.matmul(&weight.tensor)))
    }

    fn add_outer(&self, gradient: &mut Tensor, dy: &Tensor, x: &Tensor) -> Result<()> {
        *gradient = (&*gradient + dy.t()?.matmul(x)?)?;
        Ok(())
    }

    fn gather(&self, matrices: &[&Tensor], rows: &[(usize, usize)]) -> Result<Tensor> {
        let rows: Vec<Tensor> =
            rows.iter().map(|&(matrix, row)| matrices[matrix].narrow(0, row, 1)).collect::<Result<_>>()?;
        Tensor::cat(&rows, 0)
    }

    fn add(&self, x: &Tensor, factor: f32, y: &Tensor) -> Result<Tensor> {
        x + (y * f64::from(factor))?
    }

    fn shift(&self, x: &Tensor, bias: &Tensor) -> Result<Tensor> {
        x.broadcast_add(bias)
    }

    fn rms_norm(&self, x: &Tensor, gain: &Tensor, eps: f32) -> Result<Tensor> {
        ops::rms_norm(x, gain, eps)
    }

    fn rms_norm_back(&self, x: &Tensor, gain: &Tensor, eps: f32, dy: &Tensor) -> Result<Tensor> {
        let rms = (x.sqr()?.mean_keepdim(1)? + f64::from(eps))?.sqrt()?; // [rows, 1]
        let (unit, scaled) = (x.broadcast_div(&rms)?, dy.broadcast_mul(gain)?);
        let along = (&unit * &scaled)?.mean_keepdim(1)?;
        (scaled - unit.broadcast_mul(&along)?)?.broadcast_div(&rms)
    }

    fn rms_norm_gain_back(&self, x: &Tensor, eps: f32, dy: &Tensor) -> Result<Tensor> {
        (ops::rms_norm(x, &x.get(0)?.ones_like()?, eps)? * dy)?.sum(0)
    }

    fn swiglu(&self, gate: &Tensor, up: &Tensor) -> Result<Tensor> {
        gate.silu()? * up
    }

    fn swiglu_back(&self, gate: &Tensor, up: &Tensor, dy: &Tensor) -> Result<[Tensor; 2]> {
        let sigmoid = ops::sigmoid(gate)?;
        let silu = (gate * &sigmoid)?;
        let slope = (&sigmoid + (&silu * (1.0 - &sigmoid)?)?)?;
        Ok([((dy * up)? * slope)?, (dy * silu)?])
    }

    fn rotate(&self, x: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
        let (rows, half) = cos.dims2()?;
        candle_nn::rotary_emb::rope_thd(&x.reshape((1, rows, (), 2 * half))?, cos, sin)?.reshape(x.shape())
    }

    fn log_softmax(&self, logits: &Tensor, temperature: f32) -> Result<Tensor> {
        ops::log_softmax(&(logits / f64::from(temperature))?, 1)
    }

    fn pick(&self, log_probs: &Tensor, sampling: Sampling, draws: &[(usize, f64)]) -> Result<Vec<Pick>> {
        let entropies = (log_probs.exp()? * log_probs)?.sum(1)?.neg()?.to_vec1::<f32>()?;
        let log_probs = log_probs.to_vec2::<f32>()?;
        let pick = |&(row, uniform): &(usize, f64)| {
            let token = sampling.draw(&log_probs[row], uniform);
            Pick { token: token as u32, log_prob: log_probs[row][token], entropy: entropies[row] }
        };
        Ok(draws.iter().map(pick).collect())
    }

    fn log_softmax_back(&self, log_probs: &Tensor, slopes: &[Slope]) -> Result<Tensor> {
        let tokens = Tensor::from_iter(slopes.iter().map(|it| it.token), log_probs.device())?.unsqueeze(1)?;
        let slopes = Tensor::from_iter(slopes.iter().map(|it| it.slope), log_probs.device())?.unsqueeze(1)?;
        log_probs.exp()?.broadcast_mul(&slopes.neg()?)?.scatter_add(&tokens, &slopes, 1)
    }

    fn sum_squares(&self, x: &Tensor) -> Result<f64> {
        x.sqr()?.sum_keepdim(D::Minus1)?.to_dtype(DType::F64)?.sum_all()?.to_scalar()
    }

    fn adam(&self, gradient: &Tensor, [first, second]: &mut [Tensor; 2], step: Adam) -> Result<Tensor> {
        let Adam { scale, betas, corrections, epsilon } = step;
        let gradient = (gradient * scale)?;
        *first = ((&*first * betas[0])? + (&gradient * (1.0 - betas[0]))?)?;
        *second = ((&*second * betas[1])? + (gradient.sqr()? * (1.0 - betas[1]))?)?;
        (&*first / corrections[0])? / ((&*second / corrections[1])?.sqrt()? + epsilon)?
    }

    fn cache(&self, heads: Heads, _: usize, _: Room) -> Box<dyn Cache> {
        Box::new(PortableCache {
            heads,
            lineage: Lineage::default(),
            stored: HashMap::new(),
            gradients: HashMap::new(),
        })
    }
}

/// Entries are keyed by (slot, layer) and hold keys above values: `[2, kv heads, tokens, head size]`.
struct PortableCache {
    heads: Heads,
    lineage: Lineage,
    stored: HashMap<(usize, usize), Tensor>,
    gradients: HashMap<(usize, usize), Tensor>,
}

impl PortableCache {
    /// `[rows, heads * size]` to `[kv heads, heads per kv head * rows, size]`
    fn split(&self, x: &Tensor, first: usize, rows: usize) -> Result<Tensor> {
        let Heads { kv, size, .. } = self.heads;
        x.narrow(0, first, rows)?.reshape((rows, (), size))?.transpose(0, 1)?.reshape((kv, (), size))
    }

    /// The inverse of `split`.
    fn merge(&self, x: &Tensor, rows: usize) -> Result<Tensor> {
        x.reshape(((), rows, self.heads.size))?.transpose(0, 1)?.reshape((rows, ()))
    }

    /// The keys and the values that a span sees, each `[kv heads, tokens, size]`.
    fn context(&self, layer: usize, span: Span) -> Result<[Tensor; 2]> {
        let parts: Vec<&Tensor> =
            self.lineage.of(span.slot).iter().map(|part| &self.stored[&(part.0, layer)]).collect();
        let both = Tensor::cat(&parts, 2)?.contiguous()?;
        Ok([both.get(0)?, both.get(1)?])
    }

    /// Attention weights of `rows` queries from `position` on: `[kv heads, group * rows, tokens]`.
    fn weights(&self, q: &Tensor, keys: &Tensor, position: usize, rows: usize) -> Result<Tensor> {
        let tokens = keys.dim(1)?;
        let hidden = |at: usize| if at % tokens > position + at / tokens % rows { f32::NEG_INFINITY } else { 0.0 };
        let mask = Tensor::from_iter((0..self.heads.group() * rows * tokens).map(hidden), q.device())?;
        let scores = (q.matmul(&keys.t()?)? * f64::from(self.heads.scale()))?;
        ops::softmax_last_dim(&scores.broadcast_add(&mask.reshape(((), tokens))?)?)
    }
}

/// (first row, rows) of each chunk of a span's queries.
fn chunks(span: Span) -> impl Iterator<Item = (usize, usize)> {
    (0..span.rows).step_by(QUERY_CHUNK).map(move |first| (first, QUERY_CHUNK.min(span.rows - first)))
}

impl Cache for PortableCache {
    fn store(&mut self, layer: usize, spans: &[Span], [k, v]: [&Tensor; 2]) -> Result<()> {
        self.lineage.extend(spans);
        for (offset, span) in with_offsets(spans) {
            let mut parts = Vec::from_iter(self.stored.remove(&(span.slot, layer)));
            if parts.first().map_or(0, |old| old.dims()[2]) < self.lineage.len(span) {
                parts.push(Tensor::stack(&[self.split(k, offset, span.rows)?, self.split(v, offset, span.rows)?], 0)?);
            }
            self.stored.insert((span.slot, layer), Tensor::cat(&parts, 2)?);
        }
        Ok(())
    }

    fn attend(&mut self, layer: usize, spans: &[Span], [q, k, v]: [&Tensor; 3]) -> Result<Tensor> {
        self.store(layer, spans, [k, v])?;
        let mut out = Vec::new();
        for (offset, span) in with_offsets(spans) {
            let [keys, values] = self.context(layer, span)?;
            for (first, rows) in chunks(span) {
                let weights =
                    self.weights(&self.split(q, offset + first, rows)?, &keys, span.position + first, rows)?;
                out.push(self.merge(&weights.matmul(&values)?, rows)?);
            }
        }
        Tensor::cat(&out, 0)
    }

    fn attend_back(&mut self, layer: usize, spans: &[Span], q: &Tensor, dy: &Tensor) -> Result<[Tensor; 4]> {
        let (mut out, mut dq, mut dk, mut dv) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (offset, span) in with_offsets(spans) {
            let [keys, values] = self.context(layer, span)?;
            let d_context = sum(chunks(span).map(|(first, rows)| {
                let (q, dy) = (self.split(q, offset + first, rows)?, self.split(dy, offset + first, rows)?);
                let weights = self.weights(&q, &keys, span.position + first, rows)?;
                out.push(self.merge(&weights.matmul(&values)?, rows)?);
                let d_weights = dy.matmul(&values.t()?)?;
                let mean = (&d_weights * &weights)?.sum_keepdim(D::Minus1)?;
                let d_scores = ((d_weights.broadcast_sub(&mean)? * &weights)? * f64::from(self.heads.scale()))?;
                dq.push(self.merge(&d_scores.matmul(&keys)?, rows)?);
                Tensor::stack(&[d_scores.t()?.matmul(&q)?, weights.t()?.matmul(&dy)?], 0)
            }))?;
            for (slot, positions) in self.lineage.of(span.slot) {
                let part = d_context.narrow(2, positions.start, positions.len())?;
                let total =
                    self.gradients.remove(&(slot, layer)).map_or_else(|| Ok(part.clone()), |total| total + &part)?;
                self.gradients.insert((slot, layer), total);
            }
            let own = self
                .gradients
                .remove(&(span.slot, layer))
                .ok_or_else(|| Error::msg("a span is not in its own line"))?;
            dk.push(self.merge(&own.get(0)?, span.rows)?);
            dv.push(self.merge(&own.get(1)?, span.rows)?);
        }
        Ok([Tensor::cat(&out, 0)?, Tensor::cat(&dq, 0)?, Tensor::cat(&dk, 0)?, Tensor::cat(&dv, 0)?])
    }

    fn release(&mut self, slot: usize) {
        self.lineage.remove(slot);
        self.stored.retain(|&(owner, _), _| owner != slot);
        self.gradients.retain(|&(owner, _), _| owner != slot);
    }
}
