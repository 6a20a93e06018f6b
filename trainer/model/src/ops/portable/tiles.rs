//! Attention for runs of tokens, forward and backward: prompts, tools' outputs and recorded completions.
//!
//! The runs are cut into tiles of queries, and tiles of like size are padded and worked on together. Scores are made
//! for one such chunk at a time, so they never fill tokens x tokens.

use std::cmp::Reverse;

use candle_core::{D, DType, Device, Result, Tensor};
use candle_nn::ops::softmax_last_dim;

use super::effects::NOWHERE;
use super::hide;
use super::pages::{PAGE, Page, Pages};
use super::product::product;
use crate::architecture::Heads;
use crate::ops::Span;

/// The most queries in a tile. A tile reads no page beyond its last query, so smaller ones skip more of the future.
const QUERIES: usize = 128;

/// The most scores in a chunk. A CPU gains nothing from more than its caches hold.
pub(crate) fn most_scores(gpu: bool) -> usize {
    if gpu { 1 << 26 } else { 1 << 18 }
}

struct Tile {
    /// The first query's row in the batch, and its position.
    row: usize,
    position: usize,
    rows: usize,
    context: Vec<Page>,
}

/// Tiles, padded to the same number of queries and of pages.
pub(super) struct Chunk {
    heads: Heads,
    /// `[kv heads * tiles * queries]`: the `row * kv heads + head` of the batch that each query is.
    pub order: Vec<u32>,
    queries: Tensor,
    /// `[2 * kv heads * tiles * pages]`: one head's keys or values in one page.
    blocks: Tensor,
    /// `[tiles * pages]`
    pub pages: Tensor,
    /// `[tiles, queries, 1]` and `[tiles, 1, pages * PAGE]`
    query_positions: Tensor,
    key_positions: Tensor,
}

/// Takes each span with the index of its first row.
pub(super) fn chunks(spans: &[(usize, Span)], pages: &Pages, heads: Heads, device: &Device) -> Result<Vec<Chunk>> {
    let (most, mut tiles) = (most_scores(device.is_cuda()), Vec::new());
    for &(row, Span { slot, position, rows, .. }) in spans {
        let step = (most / (heads.query * (position + rows))).clamp(1, QUERIES);
        tiles.extend((0..rows).step_by(step).map(|first| {
            let (position, rows) = (position + first, step.min(rows - first));
            Tile { row: row + first, position, rows, context: pages.context(slot, position + rows) }
        }));
    }
    tiles.sort_by_key(|tile| Reverse((tile.context.len(), tile.rows)));
    let (mut rest, mut chunks) = (tiles.as_slice(), Vec::new());
    while let Some(widest) = rest.first() {
        let (width, mut rows) = (widest.context.len(), 0);
        let fit = (1..).zip(rest).take_while(|&(count, tile)| {
            rows = tile.rows.max(rows);
            // With few queries, the copy of the keys and values is larger than the scores.
            let size = count * width * PAGE * (rows * heads.query).max(2 * heads.kv * heads.size);
            size <= most && 2 * tile.context.len() >= width
        });
        let (tiles, later) = rest.split_at(fit.count().max(1));
        chunks.push(Chunk::new(tiles, heads, device)?);
        rest = later;
    }
    Ok(chunks)
}

impl Chunk {
    fn new(tiles: &[Tile], heads: Heads, device: &Device) -> Result<Self> {
        let (rows, width) = (tiles.iter().map(|tile| tile.rows).max().unwrap_or(0), tiles[0].context.len());
        // (row, position) of each query, and each page. `None` is padding.
        let queries: Vec<Option<(usize, usize)>> = (tiles.iter())
            .flat_map(|tile| (0..rows).map(|nth| (nth < tile.rows).then_some((tile.row + nth, tile.position + nth))))
            .collect();
        let pages: Vec<Option<&Page>> =
            tiles.iter().flat_map(|tile| (0..width).map(|nth| tile.context.get(nth))).collect();
        let by_head = |indices: Vec<Option<usize>>, heads: usize| -> Vec<u32> {
            let of =
                |head| indices.iter().map(move |index| index.map_or(NOWHERE, |index| (index * heads + head) as u32));
            (0..heads).flat_map(of).collect()
        };
        let indices: Vec<Option<usize>> = pages.iter().map(|page| page.map(|page| page.index)).collect();
        let order = by_head(queries.iter().map(|query| query.map(|it| it.0)).collect(), heads.kv);
        // A padding query sees position 0, so that its softmax is defined. No query sees a padding key.
        let query_positions = queries.iter().map(|query| query.map_or(0.0, |it| it.1 as f32));
        let key_positions = pages.iter().flat_map(|page| {
            (0..PAGE).map(move |at| {
                page.filter(|page| at < page.tokens).map_or(f32::MAX, |page| (page.position + at) as f32)
            })
        });
        Ok(Self {
            heads,
            queries: Tensor::new(order.as_slice(), device)?,
            order,
            blocks: Tensor::new(by_head(indices.clone(), 2 * heads.kv), device)?,
            pages: Tensor::new(by_head(indices, 1), device)?,
            query_positions: Tensor::from_vec(query_positions.collect(), (tiles.len(), rows, 1), device)?,
            key_positions: Tensor::from_vec(key_positions.collect(), (tiles.len(), 1, width * PAGE), device)?,
        })
    }

    /// From `[rows * kv heads, group * head size]` to `[kv heads * tiles, queries * group, head size]`.
    fn select(&self, x: &Tensor) -> Result<Tensor> {
        x.index_select(&self.queries, 0)?.reshape((self.heads.kv * self.key_positions.dim(0)?, (), self.heads.size))
    }

    /// Keys and values, each `[kv heads * tiles, context, head size]`.
    fn context(&self, pool: &Tensor) -> Result<[Tensor; 2]> {
        let blocks = pool.reshape(((), PAGE * self.heads.size))?.index_select(&self.blocks, 0)?;
        let both = blocks.reshape((2, (), self.key_positions.dim(2)?, self.heads.size))?;
        Ok([both.get(0)?, both.get(1)?])
    }

    /// `[kv heads * tiles, queries * group, context]`, in f32.
    fn weights(&self, q: &Tensor, keys: &Tensor) -> Result<Tensor> {
        let scores = product(q, &keys.t()?, self.heads.scale())?;
        let (shape, context) = (scores.shape().clone(), scores.dim(2)?);
        let mask = hide(&self.key_positions, &self.query_positions)?.reshape(((), 1, context))?;
        let masked = scores.reshape((self.heads.kv, (), self.heads.group(), context))?.broadcast_add(&mask)?;
        drop(scores);
        softmax_last_dim(&masked)?.reshape(shape)
    }

    /// `q` is the batch's, in the pool's type. The result has a row for each entry of `order`.
    pub fn attend(&self, pool: &Tensor, q: &Tensor) -> Result<Tensor> {
        let [keys, values] = self.context(pool)?;
        let weights = self.weights(&self.select(q)?, &keys)?.to_dtype(pool.dtype())?;
        product(&weights, &values, 1.0)?.reshape((self.order.len(), ()))
    }

    /// What `attend` gives, the gradient by `q` in the same order, and the gradient by the keys and values of
    /// `pages`, as `[2 * kv heads, tiles * pages, PAGE * head size]`.
    pub fn attend_back(&self, pool: &Tensor, q: &Tensor, dy: &Tensor) -> Result<[Tensor; 3]> {
        let ([keys, values], q, dy) = (self.context(pool)?, self.select(q)?, self.select(dy)?);
        let (weights, scale) = (self.weights(&q, &keys)?, self.heads.scale());
        let rounded = weights.to_dtype(pool.dtype())?;
        let (attended, d_values) = (product(&rounded, &values, 1.0)?, product(&rounded.t()?, &dy, 1.0)?);
        drop(rounded);
        // The weights' mean of their own gradient equals this sum over a head, which is far shorter.
        let mean = (dy.to_dtype(DType::F32)? * &attended)?.sum_keepdim(D::Minus1)?;
        let centred = product(&dy, &values.t()?, 1.0)?.broadcast_sub(&mean)?;
        let d_scores = (centred * weights)?.to_dtype(pool.dtype())?;
        let d_context = Tensor::cat(&[product(&d_scores.t()?, &q, scale)?, d_values], 0)?;
        Ok([
            attended.reshape((self.order.len(), ()))?,
            product(&d_scores, &keys, scale)?.reshape((self.order.len(), ()))?,
            d_context.reshape((2 * self.heads.kv, (), PAGE * self.heads.size))?,
        ])
    }
}
