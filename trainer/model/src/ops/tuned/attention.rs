//! The key-value cache and causal attention, in one job per sequence and key-value head.

use std::collections::HashMap;
use std::ops::Range;

use candle_core::{Result, Tensor};
use rayon::prelude::*;

use super::host::{Host, matrix, zeros};
use super::matmul::{Packed, add_product};
use super::rows;
use super::simd::{Floats, Strided, WIDTH};
use crate::architecture::Heads;
use crate::ops::{Cache, Lineage, Span, with_offsets};

/// Scores are made for this many tokens at a time, so that they stay in the cache of the CPU.
const QUERY_CHUNK: usize = 16;

/// Vectors of one head, laid out for products with each of them: `[tokens / 16, size, 16]`.
#[derive(Default)]
struct Columns {
    data: Vec<Floats>,
    tokens: usize,
}

impl Columns {
    fn push(&mut self, vector: impl Iterator<Item = f32>, size: usize) {
        let first = self.tokens / WIDTH * size;
        self.data.resize(first + size, Floats::default());
        self.data[first..].iter_mut().zip(vector).for_each(|(row, value)| row.0[self.tokens % WIDTH] = value);
        self.tokens += 1;
    }

    fn get(&self, token: usize, size: usize) -> impl Iterator<Item = f32> {
        self.data[token / WIDTH * size..][..size].iter().map(move |row| row.0[token % WIDTH])
    }
}

/// Vectors of one head, laid out for weighted sums of them: `[tokens, size / 16, 16]`.
#[derive(Default)]
struct Rows(Vec<Floats>);

impl Rows {
    fn push(&mut self, vector: impl Iterator<Item = f32>, size: usize) {
        let first = self.0.len();
        self.0.resize(first + size.div_ceil(WIDTH), Floats::default());
        self.0[first..].iter_mut().flat_map(|part| &mut part.0).zip(vector).for_each(|(to, value)| *to = value);
    }

    fn get(&self, token: usize, size: usize) -> impl Iterator<Item = f32> {
        self.0[token * size.div_ceil(WIDTH)..].iter().flat_map(|part| part.0).take(size)
    }

    fn of(vectors: &[f32], size: usize) -> Self {
        let mut rows = Self::default();
        vectors.chunks(size).for_each(|vector| rows.push(vector.iter().copied(), size));
        rows
    }

    fn packed(&self, size: usize, tokens: usize) -> Packed<'_, Floats> {
        Packed::by_row(&self.0, size.div_ceil(WIDTH), tokens)
    }
}

/// One key-value head of one layer of one slot.
#[derive(Default)]
struct Head {
    keys: Columns,
    values: Rows,
    /// What later sequences added to the gradient of the keys and of the values: each `[tokens, size]`, or empty.
    gradients: [Vec<f32>; 2],
}

pub struct TunedCache {
    heads: Heads,
    lineage: Lineage,
    /// Per slot, the heads of layer 0, then those of layer 1, and so on.
    slots: HashMap<usize, Vec<Head>>,
}

/// One span's rows of a batch, for one key-value head.
#[derive(Clone, Copy)]
struct Job {
    span: Span,
    offset: usize,
    head: usize,
    /// The head's place in its slot.
    index: usize,
}

impl Job {
    /// Where this job's part of `row` lies in a batch that has `width` values per head and `heads` heads.
    fn range(self, row: usize, width: usize, heads: usize) -> Range<usize> {
        let first = ((self.offset + row) * heads + self.head) * width;
        first..first + width
    }

    fn gather(self, batch: &[f32], width: usize, heads: usize) -> Vec<f32> {
        let mut part = Vec::with_capacity(self.span.rows * width);
        (0..self.span.rows).for_each(|row| part.extend_from_slice(&batch[self.range(row, width, heads)]));
        part
    }

    fn scatter(self, batch: &mut [f32], part: &[f32], heads: usize) {
        let width = part.len() / self.span.rows;
        part.chunks(width)
            .enumerate()
            .for_each(|(row, part)| batch[self.range(row, width, heads)].copy_from_slice(part));
    }
}

/// The given columns of each row of a row-major matrix.
fn block(matrix: &mut [f32], stride: usize, columns: Range<usize>) -> Vec<&mut [f32]> {
    matrix.chunks_mut(stride).map(|row| &mut row[columns.clone()]).collect()
}

impl TunedCache {
    pub fn new(heads: Heads) -> Self {
        Self { heads, lineage: Lineage::default(), slots: HashMap::new() }
    }

    fn jobs(&self, layer: usize, spans: &[Span]) -> Vec<Job> {
        let kv = self.heads.kv;
        // Head by head, so that a shared prompt's keys and values are still in the CPU's cache for the next job.
        let jobs =
            |head| with_offsets(spans).map(move |(offset, span)| Job { span, offset, head, index: layer * kv + head });
        (0..kv).flat_map(jobs).collect()
    }

    fn head(&mut self, slot: usize, index: usize) -> &mut Head {
        let heads = self.slots.entry(slot).or_default();
        heads.resize_with(heads.len().max(index + 1), Head::default);
        &mut heads[index]
    }

    /// The job's ancestors and then `own`, each with the positions that it holds among the first `seen`.
    fn parts<'a>(&'a self, job: Job, own: &'a Head, seen: usize) -> impl Iterator<Item = (&'a Head, Range<usize>)> {
        self.lineage.of(job.span.slot).into_iter().map(move |(slot, positions)| match slot == job.span.slot {
            true => (own, positions.start..seen),
            false => (&self.slots[&slot][job.index], positions),
        })
    }

    /// Attention weights `[queries, seen]` of a chunk of queries, whose last token sees `seen` positions.
    fn weights(&self, job: Job, own: &Head, queries: &[f32], seen: usize) -> Vec<f32> {
        let (size, group) = (self.heads.size, self.heads.group());
        let mut weights = vec![0.0; queries.len() / size * seen];
        for (part, positions) in self.parts(job, own, seen) {
            let keys = Packed::by_panel(&part.keys.data, size);
            add_product(&mut block(&mut weights, seen, positions), Strided::rows(queries, size), keys);
        }
        for (later, row) in weights.chunks_mut(seen).rev().enumerate() {
            let (visible, future) = row.split_at_mut(seen - later / group);
            rows::softmax(visible, self.heads.scale());
            future.fill(0.0);
        }
        weights
    }

    fn forward(&self, job: Job, own: &mut Head, [q, k, v]: [&[f32]; 3]) -> Vec<f32> {
        let Heads { kv, size, .. } = self.heads;
        for row in 0..self.lineage.len(job.span) - own.keys.tokens {
            own.keys.push(k[job.range(row, size, kv)].iter().copied(), size);
            own.values.push(v[job.range(row, size, kv)].iter().copied(), size);
        }
        let width = self.heads.group() * size;
        let queries = job.gather(q, width, kv);
        let mut out = vec![0.0; queries.len()];
        let chunks = out.par_chunks_mut(QUERY_CHUNK * width).zip(queries.par_chunks(QUERY_CHUNK * width));
        chunks.enumerate().for_each(|(chunk, (out, queries))| {
            let seen = job.span.position + chunk * QUERY_CHUNK + queries.len() / width;
            let weights = self.weights(job, own, queries, seen);
            for (part, positions) in self.parts(job, own, seen) {
                let weights = Strided::rows(&weights, seen).skip(0, positions.start);
                add_product(&mut block(out, size, 0..size), weights, part.values.packed(size, positions.len()));
            }
        });
        out
    }

    /// The gradient by the job's queries, and by the keys and the values of its whole context.
    fn backward(&self, job: Job, q: &[f32], dy: &[f32]) -> (Vec<f32>, [Vec<f32>; 2]) {
        let Heads { kv, size, .. } = self.heads;
        let own = &self.slots[&job.span.slot][job.index];
        let tokens = job.span.position + job.span.rows;
        // The backward products need each in the other's layout.
        let (mut keys, mut values) = (Rows::default(), Columns::default());
        for (part, positions) in self.parts(job, own, tokens) {
            for token in 0..positions.len() {
                keys.push(part.keys.get(token, size), size);
                values.push(part.values.get(token, size), size);
            }
        }

        let width = self.heads.group() * size;
        let (queries, dy) = (job.gather(q, width, kv), job.gather(dy, width, kv));
        let (mut dq, mut dk, mut dv) = (vec![0.0; queries.len()], vec![0.0; tokens * size], vec![0.0; tokens * size]);
        let step = QUERY_CHUNK * width;
        for (chunk, ((dq, queries), dy)) in
            dq.chunks_mut(step).zip(queries.chunks(step)).zip(dy.chunks(step)).enumerate()
        {
            let seen = job.span.position + chunk * QUERY_CHUNK + queries.len() / width;
            let weights = self.weights(job, own, queries, seen);
            let mut d_scores = vec![0.0; weights.len()];
            add_product(
                &mut block(&mut d_scores, seen, 0..seen),
                Strided::rows(dy, size),
                Packed::by_panel(&values.data, size),
            );
            for (d_scores, weights) in d_scores.chunks_mut(seen).zip(weights.chunks(seen)) {
                rows::softmax_back(d_scores, weights, self.heads.scale());
            }
            add_product(&mut block(dq, size, 0..size), Strided::rows(&d_scores, seen), keys.packed(size, seen));
            for (gradient, left, right) in [(&mut dk, &d_scores, queries), (&mut dv, &weights, dy)] {
                let (left, depth) = (Strided::rows(left, seen).transposed(), right.len() / size);
                add_product(
                    &mut block(&mut gradient[..seen * size], size, 0..size),
                    left,
                    Rows::of(right, size).packed(size, depth),
                );
            }
        }
        (dq, [dk, dv])
    }
}

impl Cache for TunedCache {
    fn store(&mut self, layer: usize, spans: &[Span], [k, v]: [&Tensor; 2]) -> Result<()> {
        let ([k, v], Heads { kv, size, .. }) = ([k, v].map(Host::of), self.heads);
        let (k, v) = (k.floats()?, v.floats()?);
        self.lineage.extend(spans);
        for job in self.jobs(layer, spans) {
            let len = self.lineage.len(job.span);
            let own = self.head(job.span.slot, job.index);
            for row in 0..len - own.keys.tokens {
                own.keys.push(k[job.range(row, size, kv)].iter().copied(), size);
                own.values.push(v[job.range(row, size, kv)].iter().copied(), size);
            }
        }
        Ok(())
    }

    fn attend(&mut self, layer: usize, spans: &[Span], qkv: [&Tensor; 3]) -> Result<Tensor> {
        let [q, k, v] = qkv.map(Host::of);
        let inputs = [q.floats()?, k.floats()?, v.floats()?];
        self.lineage.extend(spans);
        // Each job takes its own head out of the cache, so that all can read the ancestors' meanwhile.
        let jobs = self.jobs(layer, spans);
        let mut heads: Vec<Head> = jobs.iter().map(|job| std::mem::take(self.head(job.span.slot, job.index))).collect();
        let parts: Vec<Vec<f32>> =
            jobs.par_iter().zip(&mut heads).with_max_len(4).map(|(&job, own)| self.forward(job, own, inputs)).collect();
        let mut out = zeros(inputs[0].len());
        for ((job, head), part) in jobs.into_iter().zip(heads).zip(parts) {
            *self.head(job.span.slot, job.index) = head;
            job.scatter(&mut out, &part, self.heads.kv);
        }
        matrix(out, qkv[0].dim(1)?)
    }

    fn attend_back(&mut self, layer: usize, spans: &[Span], q: &Tensor, dy: &Tensor) -> Result<[Tensor; 4]> {
        let attended = self.attend(layer, spans, [q, q, q])?;
        let Heads { kv, size, .. } = self.heads;
        let (rows, columns) = q.dims2()?;
        let (q, dy) = (Host::of(q), Host::of(dy));
        let (q, dy) = (q.floats()?, dy.floats()?);
        let mut dq = zeros(q.len());
        let mut dkv = [zeros(rows * kv * size), zeros(rows * kv * size)];
        // Each job returns a gradient as long as its whole context, so only some are held at a time.
        for jobs in self.jobs(layer, spans).chunks(12 * rayon::current_num_threads()) {
            let parts: Vec<_> = jobs.par_iter().with_max_len(1).map(|&job| self.backward(job, q, dy)).collect();
            // In the order of the spans, whichever thread finished first.
            for (&job, (d_queries, d_context)) in jobs.iter().zip(parts) {
                job.scatter(&mut dq, &d_queries, kv);
                for (slot, positions) in self.lineage.of(job.span.slot) {
                    for (total, more) in self.head(slot, job.index).gradients.iter_mut().zip(&d_context) {
                        total.resize(positions.len() * size, 0.0);
                        total.iter_mut().zip(&more[positions.start * size..]).for_each(|(total, more)| *total += more);
                    }
                }
                // Nothing else reads this head now, so its memory is free for the layers below.
                let own = std::mem::take(self.head(job.span.slot, job.index));
                dkv.iter_mut().zip(own.gradients).for_each(|(batch, own)| job.scatter(batch, &own, kv));
            }
        }
        let [dk, dv] = dkv;
        Ok([attended, matrix(dq, columns)?, matrix(dk, kv * size)?, matrix(dv, kv * size)?])
    }

    fn release(&mut self, slot: usize) {
        self.lineage.remove(slot);
        self.slots.remove(&slot);
    }
}
