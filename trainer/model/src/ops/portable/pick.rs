//! Choosing a token for every row of log-probs, on the device, with one small copy to the host.
//!
//! candle's `arg_sort` keeps a row in a block's shared memory, and its `cumsum` multiplies by a square matrix as wide
//! as the row. Neither can take a vocabulary, so this searches blocks of blocks and finds cut-offs by bisection.

use candle_core::{DType, Result, Tensor};

use super::effects::to_host;
use crate::{Pick, Sampling};

/// It divides the vocabularies of Qwen, Llama 3 and SmolLM2, which then need no padding.
const BLOCK: usize = 128;
/// A log-prob below this has no probability in f32.
const FLOOR: f64 = -128.0;
/// After so many halvings, tokens within 5e-7 of a cut-off count as tied with it, and are kept.
const HALVINGS: i32 = 28;

pub(super) fn pick(log_probs: &Tensor, sampling: Sampling, uniforms: &[f64]) -> Result<Vec<Pick>> {
    let (rows, vocab) = log_probs.dims2()?;
    let mut shares = log_probs.exp()?;
    let entropies = (&shares * log_probs)?.sum_keepdim(1)?.neg()?;
    let tokens = if sampling.temperature == 0.0 {
        log_probs.argmax_keepdim(1)?
    } else {
        if (1..vocab).contains(&sampling.top_k) {
            let count = Tensor::full(sampling.top_k as f32, (rows, 1), log_probs.device())?;
            shares = (shares * likeliest(log_probs, None, &count)?)?;
        }
        if sampling.top_p < 1.0 {
            let mass = (shares.sum_keepdim(1)? * sampling.top_p)?;
            shares = (&shares * likeliest(log_probs, Some(&shares), &mass)?)?;
        }
        let uniforms = Tensor::from_slice(uniforms, (rows, 1), log_probs.device())?;
        locate(&shares, &uniforms)?.0.to_dtype(DType::U32)?
    };
    // A vocabulary has at most 2^24 tokens, which f32 holds exactly.
    let columns = [tokens.to_dtype(DType::F32)?, log_probs.gather(&tokens, 1)?, entropies];
    let picks = to_host::<f32>(&Tensor::cat(&columns, 1)?)?;
    Ok(picks.chunks(3).map(|row| Pick { token: row[0] as u32, log_prob: row[1], entropy: row[2] }).collect())
}

/// 1 for the fewest likeliest tokens of each row whose weights reach `total`, and 0 for the others. Without weights,
/// each token counts as 1.
fn likeliest(log_probs: &Tensor, weights: Option<&Tensor>, total: &Tensor) -> Result<Tensor> {
    let from = |cut: &Tensor| log_probs.broadcast_ge(cut)?.to_dtype(DType::F32);
    let mut cut = Tensor::full(FLOOR as f32, total.shape(), total.device())?;
    for halving in 1..=HALVINGS {
        let higher = (&cut - FLOOR * 0.5f64.powi(halving))?;
        let mut inside = from(&higher)?;
        if let Some(weights) = weights {
            inside = (inside * weights)?;
        }
        cut = inside.sum_keepdim(1)?.ge(total)?.where_cond(&higher, &cut)?;
    }
    from(&cut)
}

/// For each row, the index of the share that holds the given fraction of the row's total, and how far into that share
/// it lies. Those three are `[rows, 1]` in f64. A share of 0 is never chosen, whatever the rounding.
fn locate(shares: &Tensor, fraction: &Tensor) -> Result<(Tensor, Tensor)> {
    let (rows, count) = shares.dims2()?;
    if count > BLOCK {
        let blocks = shares.pad_with_zeros(1, 0, count.next_multiple_of(BLOCK) - count)?.reshape((rows, (), BLOCK))?;
        let (block, fraction) = locate(&blocks.sum(2)?, fraction)?;
        let chosen = block.to_dtype(DType::U32)?.unsqueeze(2)?.broadcast_as((rows, 1, BLOCK))?.contiguous()?;
        let (index, fraction) = locate(&blocks.gather(&chosen, 1)?.reshape((rows, BLOCK))?, &fraction)?;
        return Ok((((block * BLOCK as f64)? + index)?, fraction));
    }
    let shares = shares.to_dtype(DType::F64)?;
    let ranks = Tensor::arange(1.0, count as f64 + 1.0, shares.device())?;
    let before = shares.matmul(&ranks.unsqueeze(1)?.broadcast_lt(&ranks)?.to_dtype(DType::F64)?)?;
    let rest = (shares.sum_keepdim(1)? * fraction)?.broadcast_sub(&before)?;
    let reached = (rest.ge(0.0)?.to_dtype(DType::F64)? * shares.gt(0.0)?.to_dtype(DType::F64)?)?;
    let last = reached.broadcast_mul(&ranks)?.argmax_keepdim(1)?;
    Ok((last.to_dtype(DType::F64)?, (rest.gather(&last, 1)? / shares.gather(&last, 1)?)?))
}
