//! Putting a batch's keys and values into their pages, with one scatter however many sequences it has.

use std::ops::Range;

use candle_core::{Device, Result, Tensor};

use super::effects::{NOWHERE, addressable, in_place};
use super::pages::PAGE;
use crate::architecture::Heads;

/// A row of the batch, and the page and the place in it where that row goes.
pub(super) type Cell = (usize, (usize, usize));

/// candle's scatter walks the scattered dimension in a loop, with a thread for each element of the others. So the
/// rows are first laid out like the pages, which makes that loop short and the threads many.
pub(super) struct Write {
    pages: Range<usize>,
    dim: usize,
    /// For each head of each cell, the one of the batch that fills it.
    sources: Tensor,
    /// `[pages, 2 * kv heads, cells of a page, head size]`
    targets: Tensor,
}

impl Write {
    /// For at most one token in each page, as in decoding. The loop has one turn.
    pub fn sparse(cells: &[Cell], heads: Heads, device: &Device) -> Result<Self> {
        let pages = span(cells);
        let mut grid = vec![None; pages.len()];
        cells.iter().for_each(|&(row, (page, at))| grid[page - pages.start] = Some((row, at)));
        Self::new(pages, 2, &grid, 1, heads, device)
    }

    /// For runs of tokens. The loop has a turn for each page that they touch.
    pub fn dense(cells: &[Cell], heads: Heads, device: &Device) -> Result<Self> {
        let (pages, mut grid) = (span(cells), Vec::new());
        for cells in cells.chunk_by(|a, b| a.1.0 == b.1.0) {
            let first = grid.len();
            grid.resize(first + PAGE, None);
            cells.iter().for_each(|&(row, (page, at))| grid[first + at] = Some((row, page - pages.start)));
        }
        Self::new(pages, 0, &grid, PAGE, heads, device)
    }

    /// `grid` has `depth` cells for each page, and a filled one has its row and its index along `dim`.
    fn new(
        pages: Range<usize>,
        dim: usize,
        grid: &[Option<(usize, usize)>],
        depth: usize,
        heads: Heads,
        device: &Device,
    ) -> Result<Self> {
        let both = 2 * heads.kv;
        let shape = [grid.len() / depth, both, depth, heads.size];
        addressable(&shape)?;
        let sources = grid.chunks(depth).flat_map(|page| {
            (0..both).flat_map(move |head| {
                page.iter().map(move |cell| cell.map_or(NOWHERE, |it| (it.0 * both + head) as u32))
            })
        });
        let targets = grid.iter().map(|cell| cell.map_or(NOWHERE, |it| it.1 as u32));
        let targets = Tensor::from_vec(targets.collect(), (shape[0], 1, depth, 1), device)?;
        Ok(Self {
            pages,
            dim,
            sources: Tensor::from_iter(sources, device)?,
            targets: targets.broadcast_as(&shape[..])?.contiguous()?,
        })
    }

    /// `heads` is `[rows * 2 * kv heads, head size]`: each row's keys and then its values.
    pub fn apply(&self, pool: &Tensor, heads: &Tensor) -> Result<()> {
        let cells = heads.index_select(&self.sources, 0)?.reshape(self.targets.shape())?;
        in_place(|| pool.narrow(0, self.pages.start, self.pages.len())?.scatter_set(&self.targets, &cells, self.dim))
    }
}

/// From the lowest page of the cells to the highest.
fn span(cells: &[Cell]) -> Range<usize> {
    let pages = || cells.iter().map(|cell| cell.1.0);
    pages().min().unwrap_or(0)..pages().max().map_or(0, |last| last + 1)
}
