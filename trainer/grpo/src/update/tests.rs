//! Updates against recorded runs of TRL, which `scripts/make_fixtures.py` wrote.

use candle_core::Tensor;
use rlvr_ledger::Segment;
use rlvr_model::read_tensors;
use serde_json::{Value, json};

use super::*;
use crate::advantage::advantages;
use crate::fixtures::{path, tiny};

fn recorded(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(path(&format!("trl/{name}.json"))).unwrap()).unwrap()
}

/// A batch that TRL sampled and scored, with our own advantages.
fn episodes(config: &Config, batch: &Value) -> Vec<Episode> {
    let rows = batch.as_array().unwrap();
    let rewards: Vec<_> = rows.iter().map(|row| row["reward"].as_f64()).collect();
    let advantages = advantages(&rewards, config.sampling.group_size, config.grpo.scale_rewards);
    let episode = |(index, row): (usize, &Value)| {
        let [prompt, completion] =
            ["prompt", "completion"].map(|key| serde_json::from_value::<Vec<u32>>(row[key].clone()).unwrap());
        let mask = [vec![0; prompt.len()], vec![1; completion.len()]].concat();
        let segment = Segment { logprobs: vec![0.0; completion.len()], tokens: [prompt, completion].concat(), mask };
        let group = (index / config.sampling.group_size) as u32;
        Episode {
            group,
            outcome: Outcome::Scored,
            reward: rewards[index],
            advantage: advantages[index],
            segments: vec![segment],
            ..Episode::default()
        }
    };
    rows.iter().enumerate().map(episode).collect()
}

fn lesson<'a>(config: &Config, episodes: &'a [Episode], step: u64, micro_batch: usize) -> Lesson<'a> {
    Lesson { episodes, step, steps: config.steps, micro_batch, allowance: usize::MAX, activations: None }
}

fn norm(tensor: &Tensor) -> f32 {
    tensor.sqr().unwrap().sum_all().unwrap().to_scalar::<f32>().unwrap().sqrt()
}

fn check_against_trl(name: &str) {
    let (run, adapters) = (recorded(name), read_tensors(&path(&format!("trl/{name}.safetensors"))).unwrap());
    let close =
        |found: f64, expected: &Value| (found - expected.as_f64().unwrap_or(0.0)).abs() <= 2e-5 + 1e-3 * found.abs();
    for (kernels, micro_batch) in [("tuned", 512), ("tuned", 1), ("portable", 16)] {
        let mut settings = run["config"].clone();
        settings["model"]["kernels"] = json!(kernels);
        let (config, mut model) = tiny(settings);
        model.update(|name, _| Ok(adapters[&format!("before/{name}")].clone())).unwrap();
        let mut learner = Learner::new(&config, model);

        let mut updates = Vec::new();
        for (batch, step) in run["batches"].as_array().unwrap().iter().zip(1..) {
            let episodes = episodes(&config, batch);
            assert!(
                episodes
                    .iter()
                    .enumerate()
                    .all(|(index, episode)| close(episode.advantage, &batch[index]["advantage"]))
            );
            updates.extend(learner.learn(&config, lesson(&config, &episodes, step, micro_batch)).unwrap());
        }
        assert_eq!(updates.len(), run["updates"].as_array().unwrap().len());
        assert!(updates.iter().any(|update| update.clip_ratio > 0.1));
        for (index, Update { loss, kl, clip_ratio, grad_norm, learning_rate, .. }) in updates.into_iter().enumerate() {
            let expected = &run["updates"][index];
            for (key, found) in [
                ("loss", loss),
                ("kl", kl),
                ("clip_ratio/region_mean", clip_ratio),
                ("grad_norm", grad_norm),
                ("learning_rate", learning_rate),
            ] {
                assert!(
                    close(found, &expected[key]),
                    "{kernels}, update {index}: {key} is {found}, and TRL has {expected}"
                );
            }
        }
        for (name, weight) in learner.model.trainable() {
            let [before, after] = ["before", "after"].map(|when| &adapters[&format!("{when}/{name}")]);
            let error = norm(&(weight - after).unwrap()) / norm(&(after - before).unwrap());
            assert!(error < 1e-3, "{kernels}: {name} is off by {error}");
        }
    }
}

#[test]
fn dapo_with_adamw_and_clip_higher_matches_trl() {
    check_against_trl("dapo");
}

#[test]
fn grpo_with_kl_sgd_and_linear_decay_matches_trl() {
    check_against_trl("grpo");
}

#[test]
fn dr_grpo_with_kl_warm_up_cosine_and_weight_decay_matches_trl() {
    check_against_trl("dr_grpo");
}

/// One update on the first recorded batch, after `edit`.
fn first_update(settings: Value, edit: impl FnOnce(&mut Vec<Episode>)) -> (Update, Model, Learner) {
    let (config, model) = tiny(settings);
    let mut episodes = episodes(&config, &recorded("dapo")["batches"][0]);
    edit(&mut episodes);
    let mut learner = Learner::new(&config, model.clone());
    (learner.learn(&config, lesson(&config, &episodes, 1, 512)).unwrap().remove(0), model, learner)
}

#[test]
fn a_rate_of_a_millionth_moves_every_tensor_of_a_bf16_checkpoint() {
    let (update, before, after) = first_update(json!({"lora": {"rank": 0}}), |_| {});
    assert_eq!(update.learning_rate, 1e-6);
    for ((name, before), (_, after)) in before.trainable().zip(after.model.trainable()) {
        let moved = norm(&(after - before).unwrap()) / (before.elem_count() as f32).sqrt();
        assert!((0.8e-6..1.1e-6).contains(&moved), "{name} moved by {moved}");
    }
}

#[test]
fn an_ungradable_episode_leaves_the_denominator_and_a_zero_advantage_stays_in_it() {
    for loss in ["dapo", "grpo", "dr_grpo"] {
        let update = |edit: fn(&mut Vec<Episode>)| first_update(json!({"grpo": {"loss": loss}}), edit).0;
        let absent = update(|episodes| episodes.truncate(4));
        let ungradable =
            update(|episodes| episodes[4..].iter_mut().for_each(|episode| episode.outcome = Outcome::Ungradable));
        let flat = update(|episodes| episodes[4..].iter_mut().for_each(|episode| episode.advantage = 0.0));
        assert_eq!((ungradable.grad_norm, ungradable.tokens, flat.tokens), (absent.grad_norm, 28, 28));
        // The first four of the eight episodes have 28 of the 49 tokens.
        let share = if loss == "dapo" { 28.0 / 49.0 } else { 0.5 };
        assert!((flat.grad_norm / absent.grad_norm - share).abs() < 1e-5, "{loss}");
    }
}

#[test]
fn a_gradient_that_is_not_finite_changes_nothing() {
    let (update, before, after) = first_update(json!({}), |episodes| episodes[0].advantage = 1e300);
    assert!(!update.grad_norm.is_finite());
    assert_eq!((weights_digest(&after.model).unwrap(), after.optimiser.updates), (weights_digest(&before).unwrap(), 0));
}
