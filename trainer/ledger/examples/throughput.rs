//! Measures how fast short episodes are committed, verified and resumed.
//!
//! `cargo run --release -p rlvr-ledger --example throughput -- [EPISODES]`

use std::error::Error;
use std::time::Instant;

use rlvr_ledger::{Episode, Message, Provenance, Run, RunWriter, Segment, Setup, SftFilter, SigningKey, Turn, verify};

const PER_STEP: u64 = 64;

/// 48 prompt tokens and 32 sampled ones. Every other episode passes.
fn episode(step: u64, index: u32) -> Episode {
    let passed = index.is_multiple_of(2);
    let reward = Some(f64::from(passed));
    let state = vec![Message::new("user", format!("What is {step} + {}? Answer with a number.", index / 8))];
    let action = format!("Attempt {index}: {}", "the sum is as follows. ".repeat(4));
    Episode {
        group: index / 8,
        rollout: index % 8,
        reward,
        passed,
        turns: vec![Turn { state, action, end: 80, reward, ..Turn::default() }],
        segments: vec![Segment {
            tokens: (0..80).map(|position| position * 577 + index).collect(),
            mask: (0..80).map(|position| u8::from(position >= 48)).collect(),
            logprobs: (1..=32).map(|position| -1.7 / position as f32).collect(),
        }],
        ..Episode::default()
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let steps = std::env::args().nth(1).map_or(Ok(100_000), |count| count.parse::<u64>())?.div_ceil(PER_STEP);
    let dir = tempfile::tempdir()?;
    let setup = Setup { config: String::new(), key: SigningKey::generate(), sft: SftFilter::default() };
    let report = |what: &str, start: Instant| {
        let seconds = start.elapsed().as_secs_f64();
        let (rate, per_step) = ((steps * PER_STEP) as f64 / seconds, 1e3 * seconds / steps as f64);
        println!("{what}: {rate:.0} episodes/s, {per_step:.2} ms per step of {PER_STEP}");
    };

    let start = Instant::now();
    let mut writer = RunWriter::create(dir.path(), setup.clone())?;
    for step in 1..=steps {
        let mut episodes: Vec<Episode> = (0..PER_STEP as u32).map(|index| episode(step, index)).collect();
        writer.commit(step, &mut episodes, Provenance::default())?;
    }
    drop(writer);
    report("commit", start);

    let start = Instant::now();
    assert_eq!(verify(dir.path(), &[])?.episodes, steps * PER_STEP);
    report("verify", start);

    let start = Instant::now();
    RunWriter::resume(Run::open(dir.path())?.ok_or("the run is gone")?, setup)?;
    report("resume", start);
    Ok(())
}
