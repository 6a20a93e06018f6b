//! What forward passes keep for the backward pass, within an allowance of memory.
//!
//! Each block's input is enough to compute the block again. Where there is room, the costly half of that work, its
//! MLP, is kept too. Either way the backward pass sees the same bits.

use std::collections::HashMap;
use std::ops::Range;

use candle_core::{Result, Tensor};

use crate::Architecture;
use crate::ops::Ops;

/// The residual stream after attention, and the MLP's gate and up projections.
pub(crate) type Mlp = [Tensor; 3];

/// Small passes are joined once they have so many rows together. The allocator wastes a tenth on their many sizes.
const JOINED_ROWS: usize = 256;

/// Of one forward pass, or of several small ones.
#[derive(Default)]
struct Recorded {
    /// Counted through the whole tape.
    rows: Range<usize>,
    /// Each block's input, and then the last one's output.
    stream: Vec<Tensor>,
    /// Of the first blocks.
    mlps: Vec<Mlp>,
}

pub(crate) struct Tape {
    passes: Vec<Recorded>,
    architecture: Architecture,
    allowance: usize,
    rows: usize,
    /// How many blocks still keep their MLP.
    whole_blocks: usize,
}

impl Architecture {
    /// Bytes that one token takes on a tape that keeps the MLPs of so many blocks.
    pub(crate) fn tape_bytes(&self, whole_blocks: usize) -> usize {
        4 * ((self.layers + 1) * self.hidden + whole_blocks * (self.hidden + 2 * self.intermediate))
    }
}

impl Tape {
    pub fn new(architecture: &Architecture, allowance: usize) -> Self {
        Self {
            passes: Vec::new(),
            architecture: architecture.clone(),
            allowance,
            rows: 0,
            whole_blocks: architecture.layers,
        }
    }

    pub fn bytes(&self) -> usize {
        self.rows * self.architecture.tape_bytes(self.whole_blocks)
    }

    /// Whether even the blocks' inputs alone would pass the allowance with so many more rows.
    pub fn overflows_with(&self, rows: usize) -> bool {
        (self.rows + rows) * self.architecture.tape_bytes(0) > self.allowance
    }

    /// Starts on a forward pass, and lets go of as many blocks' MLPs as it takes to make room.
    pub fn begin(&mut self, rows: usize) {
        let rows = self.rows..self.rows + rows;
        self.rows = rows.end;
        while self.whole_blocks > 0 && self.bytes() > self.allowance {
            self.whole_blocks -= 1;
            self.passes.iter_mut().for_each(|pass| pass.mlps.truncate(self.whole_blocks));
        }
        self.passes.push(Recorded { rows, ..Recorded::default() });
    }

    /// Joins the latest small passes if that is due.
    pub fn tidy(&mut self, ops: &dyn Ops) -> Result<()> {
        let first = self.passes.iter().rposition(|pass| pass.rows.len() >= JOINED_ROWS).map_or(0, |large| large + 1);
        let Some(start) = self.passes.get(first).map(|pass| pass.rows.start) else { return Ok(()) };
        if self.rows - start < JOINED_ROWS {
            return Ok(());
        }
        let mut small = self.passes.split_off(first);
        let rows = small.iter().enumerate().flat_map(|(index, pass)| (0..pass.rows.len()).map(move |row| (index, row)));
        let rows = Vec::from_iter(rows);
        let join = |parts: Vec<&Tensor>| ops.gather(&parts, &rows);
        // From the last block down, so that each is freed before the next is copied.
        let mut joined = Recorded { rows: start..self.rows, ..Recorded::default() };
        while let Some(parts) = small.iter_mut().map(|pass| pass.stream.pop()).collect::<Option<Vec<_>>>() {
            joined.stream.insert(0, join(parts.iter().collect())?);
        }
        while let Some(mlps) = small.iter_mut().map(|pass| pass.mlps.pop()).collect::<Option<Vec<_>>>() {
            let part = |index: usize| join(mlps.iter().map(|mlp| &mlp[index]).collect());
            joined.mlps.insert(0, [part(0)?, part(1)?, part(2)?]);
        }
        self.passes.push(joined);
        Ok(())
    }

    /// Takes each block's input and MLP in turn, and at last the output.
    pub fn push(&mut self, x: &Tensor, mlp: Option<&Mlp>) {
        if let Some(pass) = self.passes.last_mut() {
            pass.mlps.extend(mlp.filter(|_| pass.stream.len() < self.whole_blocks).cloned());
            pass.stream.push(x.clone());
        }
    }
}

/// The rows of a sequence's own tokens, and the sequence that has those before them.
struct Trail {
    parent: Option<usize>,
    start: usize,
    rows: Vec<usize>,
}

/// The activations of sampling. Until the weights change, they spare the backward pass a forward pass of its own.
pub struct Kept {
    pub(crate) tape: Tape,
    trails: HashMap<usize, Trail>,
}

impl Kept {
    pub(crate) fn new(tape: Tape) -> Self {
        Self { tape, trails: HashMap::new() }
    }

    /// Starts a sequence at a position.
    pub(crate) fn open(&mut self, id: usize, parent: Option<usize>, start: usize) {
        self.trails.insert(id, Trail { parent, start, rows: Vec::new() });
    }

    /// Notes that a sequence goes on with these rows of the next pass.
    pub(crate) fn extend(&mut self, id: usize, rows: Range<usize>) {
        self.trails.entry(id).and_modify(|trail| trail.rows.extend(rows.map(|row| self.tape.rows + row)));
    }

    /// Where the tape has the given positions of the given sequences, if it has them all.
    pub(crate) fn select(&self, parts: impl Iterator<Item = (Option<usize>, Range<usize>)>) -> Option<Selection> {
        let (mut selection, mut indices) = (Selection::default(), HashMap::new());
        for (id, positions) in parts {
            let line = std::iter::successors(self.trails.get(&id?), |trail| self.trails.get(&trail.parent?));
            let line: Vec<&Trail> = line.collect();
            for position in positions {
                let trail = line.iter().find(|trail| trail.start <= position)?;
                let row = *trail.rows.get(position - trail.start)?;
                let pass = self.tape.passes.partition_point(|pass| pass.rows.end <= row);
                let index = *indices.entry(pass).or_insert_with(|| {
                    selection.passes.push(pass);
                    selection.passes.len() - 1
                });
                selection.rows.push((index, row - self.tape.passes[pass].rows.start));
            }
        }
        Some(selection)
    }
}

/// Some rows of a tape, each as an index into `passes` and a row of that pass.
#[derive(Default)]
pub(crate) struct Selection {
    passes: Vec<usize>,
    rows: Vec<(usize, usize)>,
}

/// The rows of a tape that make one batch of the backward pass.
#[derive(Clone, Copy)]
pub(crate) struct Replay<'a> {
    pub tape: &'a Tape,
    /// `None` for a tape of one pass, taken as it is.
    pub rows: Option<&'a Selection>,
}

impl Replay<'_> {
    fn take(self, ops: &dyn Ops, part: impl Fn(&Recorded) -> &Tensor) -> Result<Tensor> {
        let part = |&pass: &usize| part(&self.tape.passes[pass]);
        match self.rows {
            None => Ok(part(&0).clone()),
            Some(Selection { passes, rows }) => ops.gather(&Vec::from_iter(passes.iter().map(part)), rows),
        }
    }

    /// The input of a block. One past the last block gives the output.
    pub fn stream(self, ops: &dyn Ops, layer: usize) -> Result<Tensor> {
        self.take(ops, |pass| &pass.stream[layer])
    }

    pub fn mlp(self, ops: &dyn Ops, layer: usize) -> Result<Option<Mlp>> {
        let part = |index: usize| self.take(ops, |pass| &pass.mlps[layer][index]);
        (layer < self.tape.whole_blocks).then(|| Ok([part(0)?, part(1)?, part(2)?])).transpose()
    }
}
