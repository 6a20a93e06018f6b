//! Matrix products, blocked for the caches and spread over the thread pool.

use half::bf16;
use rayon::prelude::*;

use super::simd::{Floats, HEIGHT, Halves, Panel, PanelRow, Strided, WIDTH, prefetch, tile, vectorised};

/// Bytes of the left operand that a job keeps in the second-level cache.
const LEFT_BYTES: usize = 224 << 10;
/// A job has at least this many multiply-adds, below which handing it to another thread costs more than it saves.
const MIN_JOB: usize = 1 << 17;
/// The block of a row-major right operand that is packed at a time: its depth, and its most panels.
const PACKED_DEPTH: usize = 256;
const PACKED_PANELS: usize = 12;
/// Rows of the left operand that meet one packed block at a time.
const PACKED_ROWS: usize = 8 * HEIGHT;

/// How many rows ahead a strided copy asks for its input.
const ROWS_AHEAD: usize = 8;

/// The elements of a row-major matrix.
#[derive(Clone, Copy)]
pub enum Values<'a> {
    F32(&'a [f32]),
    Bf16(&'a [bf16]),
}

/// A weight `[outputs, inputs]`, transposed into panels of sixteen outputs: `[outputs / 16, inputs, 16]`.
/// bf16 stays bf16, which halves what decoding reads from memory and loses nothing.
pub enum Panels {
    F32(Vec<Floats>),
    Bf16(Vec<Halves>),
}

impl Panels {
    pub fn pack(values: Values<'_>, inputs: usize) -> Self {
        match values {
            Values::F32(values) => Self::F32(pack(values, inputs, |row: &mut Floats, i, value| row.0[i] = value)),
            Values::Bf16(values) => Self::Bf16(pack(values, inputs, |row: &mut Halves, i, value| {
                row.0[i % 8] |= u32::from(value.to_bits()) << (i / 8 * 16);
            })),
        }
    }
}

fn pack<V: Copy + Sync, T: PanelRow + Default>(
    values: &[V],
    inputs: usize,
    put: impl Fn(&mut T, usize, V) + Sync,
) -> Vec<T> {
    let mut panels = vec![T::default(); (values.len() / inputs).div_ceil(WIDTH) * inputs];
    panels.par_chunks_mut(inputs).zip(values.par_chunks(WIDTH * inputs)).for_each(|(panel, outputs)| {
        for (i, output) in outputs.chunks(inputs).enumerate() {
            panel.iter_mut().zip(output).for_each(|(row, &value)| put(row, i, value));
        }
    });
    panels
}

/// A right operand in panels: row `k` of panel `p` is `data[p * panel_stride + k * row_stride]`.
#[derive(Clone, Copy)]
pub struct Packed<'a, T> {
    pub data: &'a [T],
    pub panel_stride: usize,
    pub row_stride: usize,
    pub depth: usize,
}

impl<'a, T> Packed<'a, T> {
    /// Each panel in one piece.
    pub fn by_panel(data: &'a [T], depth: usize) -> Self {
        Self { data, panel_stride: depth, row_stride: 1, depth }
    }

    /// An ordinary row-major matrix whose rows are `row_stride` panels wide.
    pub fn by_row(data: &'a [T], row_stride: usize, depth: usize) -> Self {
        Self { data, panel_stride: 1, row_stride, depth }
    }

    fn panel(self, place: Place) -> Panel<'a, T> {
        // The tiles of one panel each fetch their share of the next, so that reading overlaps with arithmetic.
        let step = if self.row_stride == 1 { size_of::<T>().div_ceil(place.tiles) } else { 0 };
        let prefetch = (self.panel_stride * size_of::<T>() + place.tile * step * self.depth, step);
        Panel {
            rows: &self.data[place.panel * self.panel_stride..],
            stride: self.row_stride,
            depth: self.depth,
            prefetch,
        }
    }
}

/// Where a tile lies in its block of the result.
#[derive(Clone, Copy)]
struct Place {
    panel: usize,
    row: usize,
    tile: usize,
    tiles: usize,
}

/// Lets `add` add to each tile of `out`, panel by panel.
fn for_each_tile(out: &mut [&mut [f32]], add: impl Fn(&mut [Floats], Place)) {
    let (rows, columns) = (out.len(), out.first().map_or(0, |row| row.len()));
    let tiles = rows.div_ceil(HEIGHT);
    let mut sums = [Floats::default(); HEIGHT];
    vectorised(
        #[inline(always)]
        || {
            for panel in 0..columns.div_ceil(WIDTH) {
                let (first, width) = (panel * WIDTH, WIDTH.min(columns - panel * WIDTH));
                let mut row = 0;
                for tile in 0..tiles {
                    // Tiles of even height: a last tile of one row would wait on its own sums.
                    let height = (rows - row).div_ceil(tiles - tile);
                    let (out, sums) = (&mut out[row..row + height], &mut sums[..height]);
                    out.iter().zip(&mut *sums).for_each(|(out, sums)| copy(&mut sums.0, &out[first..], width));
                    add(sums, Place { panel, row, tile, tiles });
                    out.iter_mut().zip(&*sums).for_each(|(out, sums)| copy(&mut out[first..], &sums.0, width));
                    row += height;
                }
            }
        },
    );
}

/// A whole row of a tile is two register moves, not a call to `memcpy`.
#[inline(always)]
fn copy(to: &mut [f32], from: &[f32], count: usize) {
    match (to.first_chunk_mut::<WIDTH>(), from.first_chunk()) {
        (Some(to), Some(from)) if count == WIDTH => *to = *from,
        _ => to.iter_mut().zip(from).take(count).for_each(|(to, from)| *to = *from),
    }
}

/// `out += left · right` on this thread.
pub fn add_product(out: &mut [&mut [f32]], left: Strided<'_>, right: Packed<'_, Floats>) {
    for_each_tile(out, |sums, place| tile(sums, left.skip(place.row, 0), right.panel(place)));
}

/// One thread's share of a result.
struct Job<'a> {
    row: usize,
    panel: usize,
    out: Vec<&'a mut [f32]>,
}

/// Cuts `out` into blocks of at most `most_rows` by `most_panels`, and into more where threads would be idle.
fn jobs(
    out: &mut [f32],
    columns: usize,
    depth: usize,
    most_rows: usize,
    most_panels: usize,
    per_thread: usize,
) -> Vec<Job<'_>> {
    let (rows, panels) = (out.len() / columns, columns.div_ceil(WIDTH));
    let wanted = (out.len() * depth / MIN_JOB).clamp(1, per_thread * rayon::current_num_threads());
    let across = panels.div_ceil(most_panels).max(wanted.div_ceil(rows.div_ceil(most_rows))).min(panels);
    let down = rows.div_ceil(most_rows).max(wanted / across);
    let (job_rows, job_panels) = (rows.div_ceil(down).next_multiple_of(HEIGHT), panels.div_ceil(across));

    let mut jobs = Vec::new();
    for (band, out) in out.chunks_mut(job_rows * columns).enumerate() {
        let first = jobs.len();
        let job = |panel| Job { row: band * job_rows, panel, out: Vec::with_capacity(job_rows) };
        jobs.extend((0..panels).step_by(job_panels).map(job));
        for row in out.chunks_mut(columns) {
            jobs[first..].iter_mut().zip(row.chunks_mut(job_panels * WIDTH)).for_each(|(job, part)| job.out.push(part));
        }
    }
    jobs
}

/// `out += Σ x · wᵀ` over terms of (x, w, inputs).
pub fn add_packed(out: &mut [f32], columns: usize, terms: &[(&[f32], &Panels, usize)]) {
    let depth: usize = terms.iter().map(|term| term.2).sum();
    let most_rows = (LEFT_BYTES / 4 / depth / HEIGHT).clamp(4, 16) * HEIGHT;
    jobs(out, columns, depth, most_rows, usize::MAX, 6).into_par_iter().with_max_len(1).for_each(|mut job| {
        for_each_tile(&mut job.out, |sums, place| {
            let place = Place { panel: job.panel + place.panel, ..place };
            for &(x, panels, inputs) in terms {
                let left = Strided::rows(x, inputs).skip(job.row + place.row, 0);
                match panels {
                    Panels::F32(data) => tile(sums, left, Packed::by_panel(data, inputs).panel(place)),
                    Panels::Bf16(data) => tile(sums, left, Packed::by_panel(data, inputs).panel(place)),
                }
            }
        });
    });
}

/// `out += Σ left · right` over terms of (left, right, depth), where `right` is row-major and is packed on the way.
pub fn add_row_major(out: &mut [f32], columns: usize, terms: &[(Strided<'_>, Values<'_>, usize)]) {
    let depth = terms.iter().map(|term| term.2).sum();
    jobs(out, columns, depth, 1024, PACKED_PANELS, 2).into_par_iter().with_max_len(1).for_each(|mut job| {
        let width = job.out[0].len();
        // An odd stride spreads a panel's rows over all the sets of the cache.
        let stride = width.div_ceil(WIDTH) | 1;
        let mut packed = vec![Floats::default(); stride * PACKED_DEPTH.min(depth)];
        let mut copied = Vec::new();
        for &(left, right, depth) in terms {
            for k in (0..depth).step_by(PACKED_DEPTH) {
                let deep = PACKED_DEPTH.min(depth - k);
                widen(&mut packed[..deep * stride], stride, right, k * columns + job.panel * WIDTH, columns, width);
                for (band, out) in job.out.chunks_mut(PACKED_ROWS).enumerate() {
                    let left = compact(&mut copied, left.skip(job.row + band * PACKED_ROWS, k), out.len(), deep);
                    add_product(out, left, Packed::by_row(&packed, stride, deep));
                }
            }
        }
    });
}

/// Fills each row of `to` with `width` values of `from`, whose rows start at `first` and are `columns` apart.
fn widen(to: &mut [Floats], stride: usize, from: Values<'_>, first: usize, columns: usize, width: usize) {
    #[inline(always)]
    fn row<V: Copy>(to: &mut [Floats], from: &[V], [columns, width]: [usize; 2], widen: impl Fn(V) -> f32) {
        // The rows are too far apart for the CPU to foresee them.
        prefetch(from.get(ROWS_AHEAD * columns..ROWS_AHEAD * columns + width));
        let (whole, rest) = from[..width].as_chunks::<WIDTH>();
        for (to, from) in to.iter_mut().zip(whole) {
            to.0.iter_mut().zip(from).for_each(|(to, &from)| *to = widen(from));
        }
        rest.iter().enumerate().for_each(|(i, &value)| to[whole.len()].0[i] = widen(value));
    }
    vectorised(
        #[inline(always)]
        || {
            for (k, to) in to.chunks_mut(stride).enumerate() {
                let start = first + k * columns;
                match from {
                    Values::F32(from) => row(to, &from[start..], [columns, width], |value| value),
                    Values::Bf16(from) => row(to, &from[start..], [columns, width], |value| {
                        f32::from_bits(u32::from(value.to_bits()) << 16)
                    }),
                }
            }
        },
    );
}

/// Copies a block out of a wide matrix, whose rows would otherwise evict each other from the cache.
fn compact<'a>(buffer: &'a mut Vec<f32>, block: Strided<'_>, rows: usize, columns: usize) -> Strided<'a> {
    if block.column_stride != 1 {
        return compact(buffer, block.transposed(), columns, rows).transposed();
    }
    buffer.clear();
    for row in 0..rows {
        let from = block.skip(row, 0).data;
        prefetch(from.get(ROWS_AHEAD * block.row_stride..).and_then(|ahead| ahead.get(..columns)));
        buffer.extend_from_slice(&from[..columns]);
    }
    Strided::rows(buffer, columns)
}
