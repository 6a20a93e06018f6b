//! What a GPU asks of the portable ops: few launches, one small copy to the host, and draws that are right.

use std::process::Command;

use candle_core::DType;

use super::*;
use crate::ops::portable::effects::SEEN;
use crate::ops::{Ops, portable};
use crate::{Precision, Request, Sampler, Sampling};

/// candle numbers every tensor that any thread makes: each op's result, each upload and each view.
fn tensors_so_far() -> usize {
    let id = format!("{:?}", Tensor::new(0u8, &Device::Cpu).unwrap().id());
    id.trim_matches(|letter: char| !letter.is_ascii_digit()).parse().unwrap()
}

/// For each of some decode steps: the tensors made, the writes in place, and the bytes of each copy to the host.
fn decode_costs(sampling: Sampling, prompts: usize, group_size: usize) -> Vec<(usize, usize, Vec<usize>)> {
    let lora = lora();
    let settings =
        Settings { frozen: Precision::Bf16, cache_tokens: 1 << 14, ..settings(Some(&lora), 0, Kernels::Portable) };
    let model = Model::load(&Folder::open(&tiny()).unwrap(), settings).unwrap();
    let mut sampler = Sampler::new(&model, sampling, 0);
    let prompts =
        Vec::from_iter((0..prompts).map(|nth| [tokens(0, 50), tokens(1 + nth as u64, 3 + 23 * nth)].concat()));
    let prefixes = sampler.share(&Vec::from_iter(prompts.iter().map(Vec::as_slice))).unwrap();
    let mut slots =
        Vec::from_iter((0..prompts.len() * group_size).map(|nth| sampler.fork(&prefixes[nth / group_size])));
    let step = |_| {
        let mut requests = Vec::from_iter(slots.iter_mut().map(|slot| Request { slot, tokens: &[5], uniform: 0.5 }));
        SEEN.take();
        let before = tensors_so_far();
        sampler.next(&mut requests).unwrap();
        let (made, (writes, copies)) = (tensors_so_far() - before - 1, SEEN.take());
        (made, writes, copies)
    };
    (0..3).map(step).collect()
}

#[test]
fn a_decode_step_costs_the_same_ops_and_one_small_copy_for_any_batch() {
    // Other tests would add to candle's count, so this one starts itself again in a process of its own.
    if std::env::var_os("ALONE").is_none() {
        let mut alone = Command::new(std::env::current_exe().unwrap());
        let output = alone.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]).env("ALONE", "1");
        let output = output.output().unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        return assert!(said.contains(" 1 passed"), "{said}");
    }
    let plain = Sampling::at(1.0);
    for sampling in [plain, Sampling::at(0.0), Sampling { top_k: 5, top_p: 0.9, ..plain }] {
        let (made, writes, _) = decode_costs(sampling, 2, 1)[0];
        println!("{sampling:?}: {made} tensors and {writes} writes in place");
        for (prompts, group_size) in [(2, 1), (2, 4), (7, 9)] {
            let expected = (made, writes, vec![12 * prompts * group_size]);
            assert_eq!(decode_costs(sampling, prompts, group_size), vec![expected; 3], "{prompts} x {group_size}");
        }
    }
}

/// That count of writes and copies is whole only if none goes around `effects`. `Gemm::cpu_fwd` is the CPU's alone.
#[test]
fn no_portable_op_reads_or_writes_around_the_counter() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let ops = std::fs::read_dir(folder.join("ops/portable")).unwrap().map(|entry| entry.unwrap().path());
    for file in ops.chain([folder.join("sampler.rs")]).filter(|file| !file.ends_with("effects.rs")) {
        let text = std::fs::read_to_string(&file).unwrap();
        for line in text.lines().filter(|line| !line.contains("in_place(") && !line.contains("self.offsets.map(")) {
            let found =
                ["to_vec1", "to_vec2", "to_scalar", "to_device", "_set(", "inplace_op"].map(|it| line.contains(it));
            assert!(!found.contains(&true), "{}: {line}", file.display());
        }
    }
}

#[test]
fn the_device_draws_the_cpus_token_from_every_random_number() {
    let plain = Sampling::at(1.0);
    let uniforms = Vec::from_iter((0..30).map(|nth| uniform(&[nth])).chain([0.0, 1.0 - f64::EPSILON / 2.0]));
    let draws = Vec::from_iter(uniforms.into_iter().enumerate());
    // One block, blocks with padding, and blocks of blocks. Most tokens have no probability at all in f32.
    for (vocab, spread) in [(5, 1.0), (267, 300.0), (16_500, 8000.0)] {
        let log_probs = portable::F32.log_softmax(&(noise(1, &[draws.len(), vocab]) * spread).unwrap(), 1.0).unwrap();
        let rows = log_probs.to_vec2::<f32>().unwrap();
        let cut = [(1, 1.0), (3, 1.0), (1 << 20, 0.7), (0, 1e-9), (4, 0.95)].map(|(top_k, top_p)| Sampling {
            top_k,
            top_p,
            ..plain
        });
        for sampling in [plain, Sampling::at(0.0)].into_iter().chain(cut).take(if vocab > 1000 { 2 } else { 7 }) {
            for (pick, &(row, uniform)) in portable::F32.pick(&log_probs, sampling, &draws).unwrap().iter().zip(&draws)
            {
                assert!(pick.log_prob == rows[row][pick.token as usize] && pick.log_prob.exp() > 0.0);
                // At the very ends, rounding decides which of the least likely tokens it is.
                if row < 30 {
                    assert_eq!(pick.token as usize, sampling.draw(&rows[row], uniform), "{sampling:?} of {vocab}");
                }
            }
        }
    }
    let broken = Tensor::full(f32::NAN, (1, 300), &Device::Cpu).unwrap();
    assert!(portable::F32.pick(&broken, plain, &[(0, 0.5)]).unwrap()[0].entropy.is_nan());
}

#[test]
fn in_bf16_an_update_too_small_for_it_is_kept() {
    let settings = Settings { frozen: Precision::Bf16, ..settings(None, 0, Kernels::Portable) };
    let mut model = Model::load(&Folder::open(&tiny()).unwrap(), settings).unwrap();
    let before = model.clone();
    model.update(|_, weight| Ok((weight * 1.0001)?)).unwrap();
    for ((_, old), (name, new)) in before.trainable().zip(model.trainable()) {
        assert!((distance(new, old) - 1e-4).abs() < 1e-6, "{name}");
    }
    assert_eq!(model.weight(model.head).tensor.dtype(), DType::BF16);
}
