//! What forward passes keep for the backward pass, within an allowance of memory.
//!
//! Each block's input is enough to compute the block again. Where there is room, the costly half of that work, its
//! MLP, is kept too. Either way the backward pass sees the same bits.

use candle_core::{Result, Tensor};

use crate::Architecture;
use crate::ops::Ops;

/// The residual stream after attention, and the MLP's gate and up projections.
pub(crate) type Mlp = [Tensor; 3];

/// A forward pass, and a row of its batch.
pub(crate) type Row = (usize, usize);

#[derive(Default)]
struct Recorded {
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

    pub fn passes(&self) -> usize {
        self.passes.len()
    }

    /// Starts on a forward pass, and lets go of as many blocks' MLPs as it takes to make room.
    pub fn begin(&mut self, rows: usize) {
        self.rows += rows;
        while self.whole_blocks > 0 && self.bytes() > self.allowance {
            self.whole_blocks -= 1;
            self.passes.iter_mut().for_each(|pass| pass.mlps.truncate(self.whole_blocks));
        }
        self.passes.push(Recorded::default());
    }

    /// Takes each block's input and MLP in turn, and at last the output.
    pub fn push(&mut self, x: &Tensor, mlp: Option<Mlp>) {
        if let Some(pass) = self.passes.last_mut() {
            pass.mlps.extend(mlp.filter(|_| pass.stream.len() < self.whole_blocks));
            pass.stream.push(x.clone());
        }
    }
}

/// The rows of a tape that make one batch of the backward pass.
#[derive(Clone, Copy)]
pub(crate) struct Replay<'a> {
    pub tape: &'a Tape,
    /// `None` for a tape of one pass, taken as it is.
    pub rows: Option<&'a [Row]>,
}

impl Replay<'_> {
    fn take(self, ops: &dyn Ops, part: impl Fn(&Recorded) -> &Tensor) -> Result<Tensor> {
        match self.rows {
            None => Ok(part(&self.tape.passes[0]).clone()),
            Some(rows) => ops.gather(&self.tape.passes.iter().map(part).collect::<Vec<_>>(), rows),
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
