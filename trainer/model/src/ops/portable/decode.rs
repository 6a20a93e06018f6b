//! Attention for one new token of each of many sequences, which reads the cache's pages where they lie.
//!
//! It takes the same few launches for any number of sequences, and copies no key or value.

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::ops::softmax_last_dim;

use super::hide;
use super::pages::{PAGE, Page};
use super::product::{Pairs, product};
use crate::architecture::Heads;

pub(super) struct Decode {
    heads: Heads,
    /// One pair for each (nth page of a context, sequence, kv head).
    keys: Pairs,
    values: Pairs,
    /// `[sequences, 1, pages, PAGE]`
    mask: Tensor,
    /// `[1, pages]`, to add up the pages' shares with.
    ones: Tensor,
}

impl Decode {
    pub fn new(contexts: &[Vec<Page>], heads: Heads, dtype: DType, device: &Device) -> Result<Self> {
        let width = contexts.iter().map(Vec::len).max().unwrap_or(0);
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        for nth in 0..width {
            for (sequence, context) in contexts.iter().enumerate() {
                // A shorter context reads its first page again, and the mask hides that.
                let block = context.get(nth).unwrap_or(&context[0]).index * 2 * heads.kv;
                for head in 0..heads.kv {
                    values.push([keys.len(), block + heads.kv + head]);
                    keys.push([sequence * heads.kv + head, block + head]);
                }
            }
        }
        let last = |context: &[Page], nth: usize| context.get(nth).map_or(0, |page| page.tokens) as f32 - 1.0;
        let lasts = contexts.iter().flat_map(|context| (0..width).map(move |nth| last(context, nth)));
        let lasts = Tensor::from_vec(lasts.collect(), (contexts.len(), 1, width, 1), device)?;
        Ok(Self {
            heads,
            keys: Pairs::new(&keys, [heads.group(), heads.size, PAGE], dtype, device)?,
            values: Pairs::new(&values, [heads.group(), PAGE, heads.size], dtype, device)?,
            mask: hide(&Tensor::arange(0.0, PAGE as f32, device)?, &lasts)?,
            ones: Tensor::ones((1, width), DType::F32, device)?,
        })
    }

    /// `q` has the pool's type. It and the result are `[sequences * kv heads, group * head size]`.
    pub fn attend(&self, pool: &Tensor, q: &Tensor) -> Result<Tensor> {
        let (heads, (sequences, _, width, _)) = (self.heads, self.mask.dims4()?);
        let blocks = pool.reshape(((), PAGE, heads.size))?;
        let scores = self.keys.product(&q.reshape(((), heads.group(), heads.size))?, &blocks.t()?, heads.scale())?;
        // Adding the mask also brings each head's pages together, and the cast below parts them again.
        let scores = scores.reshape((width, sequences, heads.query, PAGE))?.permute((1, 2, 0, 3))?;
        let weights = softmax_last_dim(&scores.broadcast_add(&self.mask)?.reshape(((), width * PAGE))?)?;
        let weights = weights.reshape(((), width, PAGE))?.transpose(0, 1)?.to_dtype(pool.dtype())?;
        let shares = self.values.product(&weights.reshape(((), heads.group(), PAGE))?, &blocks, 1.0)?;
        product(&self.ones, &shares.reshape((width, ()))?, 1.0)?.reshape(q.shape())
    }
}
