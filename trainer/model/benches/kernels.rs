//! GFLOP/s of the three matrix products, over all of SmolLM2-135M's block weights, beside this machine's peak.
//!
//! `cargo bench -p rlvr-model`. The kernels are private, so their files are compiled in here.
#![allow(dead_code, unused_imports)]

#[path = "../src/ops/tuned/block.rs"]
mod block;
#[path = "../src/ops/tuned/matmul.rs"]
mod matmul;
#[path = "../src/ops/tuned/simd.rs"]
mod simd;

use std::hint::black_box;
use std::time::Instant;

use block::Block;
use half::bf16;
use matmul::{Packed, Panels, Values};
use simd::{Floats, Isa, Strided, WIDTH};

/// Outputs and inputs of each linear layer of a block.
const BLOCK: [(usize, usize); 7] =
    [(576, 576), (192, 576), (192, 576), (576, 576), (1536, 576), (1536, 576), (576, 1536)];
const BLOCKS: usize = 30;

/// The best of three runs.
fn gigaflops(multiply_adds: usize, mut work: impl FnMut()) -> f64 {
    let seconds = (0..3).map(|_| {
        let started = Instant::now();
        work();
        started.elapsed().as_secs_f64()
    });
    2e-9 * multiply_adds as f64 / seconds.fold(f64::INFINITY, f64::min)
}

/// The innermost loop on every thread, with operands that stay in the first-level cache.
fn peak() -> f64 {
    const DEPTH: usize = 256;
    const REPEATS: usize = 200_000;
    let height = Isa::best().height();
    gigaflops(rayon::current_num_threads() * REPEATS * DEPTH * height * WIDTH, || {
        rayon::broadcast(|_| {
            let (left, rows, mut sums) =
                (vec![0.0; height * DEPTH], [Floats::default(); DEPTH], vec![0.0; height * WIDTH]);
            let (mut sums, left) = (Block::of(&mut sums, WIDTH, 0..WIDTH), Strided::rows(&left, DEPTH));
            (0..REPEATS).for_each(|_| matmul::add_product(black_box(&mut sums), left, Packed::by_panel(&rows, DEPTH)));
        });
    })
}

fn products() {
    let weight = |&(outputs, inputs): &(usize, usize)| {
        let values: Vec<bf16> = (0..outputs * inputs).map(|i| bf16::from_f32((i % 97) as f32 / 97.0 - 0.5)).collect();
        (Panels::pack(Values::Bf16(&values), inputs), values, outputs, inputs)
    };
    let weights: Vec<_> = BLOCK.iter().cycle().take(BLOCKS * BLOCK.len()).map(weight).collect();
    let size: usize = weights.iter().map(|weight| weight.1.len()).sum();
    let mut gradients: Vec<Vec<f32>> = weights.iter().map(|weight| vec![0.0; weight.1.len()]).collect();
    println!("{:>5} {:>8} {:>15} {:>16}", "rows", "forward", "input gradient", "weight gradient");
    for rows in [1, 8, 32, 512] {
        let x: Vec<f32> = (0..rows * 1536).map(|i| (i % 89) as f32 / 89.0 - 0.5).collect();
        let mut out = vec![0.0; rows * 1536];
        let forward = gigaflops(rows * size, || {
            for &(ref panels, _, outputs, inputs) in &weights {
                matmul::add_packed(Block::of(&mut out[..rows * outputs], outputs, 0..outputs), &[(&x, panels, inputs)]);
            }
        });
        let by_input = gigaflops(rows * size, || {
            for &(_, ref values, outputs, inputs) in &weights {
                matmul::add_row_major(
                    Block::of(&mut out[..rows * inputs], inputs, 0..inputs),
                    &[(Strided::rows(&x, outputs), Values::Bf16(values), outputs)],
                );
            }
        });
        let by_weight = gigaflops(rows * size, || {
            for (&(_, _, outputs, inputs), gradient) in weights.iter().zip(&mut gradients) {
                matmul::add_row_major(
                    Block::of(gradient, inputs, 0..inputs),
                    &[(Strided::rows(&x, outputs).transposed(), Values::F32(&x), rows)],
                );
            }
        });
        println!("{rows:>5} {forward:>8.0} {by_input:>15.0} {by_weight:>16.0}");
    }
}

fn main() {
    println!("peak: {:.0} GFLOP/s on {} threads", peak(), rayon::current_num_threads());
    rayon::scope(|_| products());
}
