//! Builds an episode again from its sampled tokens, with the code that records a live one, and compares the two.

use rayon::prelude::*;
use rlvr_envs::{Message, Part, Score, Transition, Verdict};
use rlvr_ledger::{Episode, Split};
use rlvr_model::{Pick, random};
use serde_json::{Value, json};

use super::episode_fault;
use crate::Result;
use crate::job::Job;
use crate::rollout::record::{Limits, Record};
use crate::rollout::{RESET, TRAIN};

/// A fault quotes this many characters of a value.
const QUOTED: usize = 120;

/// What is wrong with an episode.
pub(super) type Checked<T> = std::result::Result<T, String>;

/// An episode before its first action.
pub(super) struct Opening<'a> {
    pub header: Episode,
    pub state: &'a [Message],
    pub prompt: &'a [u32],
    pub max_turns: usize,
}

/// The fields that follow from an episode's place in its step.
pub(super) fn header(job: &Job, step: u64, index: usize) -> Episode {
    let size = job.config.sampling.group_size;
    Episode {
        split: Split::Train,
        group: (index / size) as u32,
        rollout: (index % size) as u32,
        policy_step: step - 1,
        seed: random(&[RESET, TRAIN, job.config.seed, step, (index / size) as u64]),
        ..Episode::default()
    }
}

/// Plays the recorded tokens into `harness`, up to the verdict.
pub(super) fn play(
    job: &Job,
    recorded: &Episode,
    opening: Opening<'_>,
    harness: Checked<Box<dyn rlvr_envs::Episode>>,
) -> Checked<Record> {
    let limits = Limits {
        max_tokens: job.config.sampling.max_tokens,
        max_turn_tokens: job.config.sampling.max_turn_tokens.unwrap_or(usize::MAX),
        max_turns: opening.max_turns,
        context: job.folder.architecture().context(),
    };
    let mut record = Record::new(opening.header, opening.state, opening.prompt, limits);
    match harness {
        Ok(mut harness) => {
            let played = take_turns(job, recorded, &mut record, &mut *harness);
            harness.close();
            played?;
        }
        Err(reason) => record.abandon(reason),
    }
    Ok(record)
}

fn take_turns(job: &Job, recorded: &Episode, record: &mut Record, harness: &mut dyn rlvr_envs::Episode) -> Checked<()> {
    for segment in &recorded.segments {
        let sampled = segment.tokens.iter().zip(&segment.mask).filter(|&(_, &mask)| mask == 1);
        for ((&token, _), &log_prob) in sampled.zip(&segment.logprobs) {
            if token as usize >= job.folder.architecture().vocab {
                return Err(format!("token {token} is not in the model's vocabulary"));
            }
            let pick = Pick { token, log_prob, entropy: 0.0 };
            let Some(action) = record.push(pick, &job.chat).map_err(|error| error.to_string())? else { continue };
            match harness.step(&action) {
                Ok(transition) if record.observe(&transition, &job.chat).map_err(|error| error.to_string())? => {
                    continue;
                }
                Ok(_) => {}
                Err(reason) => record.abandon(reason),
            }
            return Ok(());
        }
    }
    Err("its sampled tokens end before a stop token or a limit would have ended them".to_owned())
}

/// Names the first field that differs. Reasons may differ: they quote interpreters, whose words vary by machine.
pub(super) fn compare(recorded: &Episode, rebuilt: Episode, source: &str) -> Checked<()> {
    let [recorded, rebuilt] = [recorded.clone(), rebuilt].map(|mut episode| {
        for text in [&mut episode.id, &mut episode.group_id, &mut episode.run_id, &mut episode.timestamp] {
            text.clear();
        }
        for turn in &mut episode.turns {
            turn.proof.clear();
            turn.verdicts.iter_mut().for_each(|verdict| verdict.reason.clear());
        }
        Episode { version: 0, step: 0, advantage: 0.0, reason: String::new(), ..episode }
    });
    if recorded == rebuilt {
        return Ok(());
    }
    let (recorded, rebuilt) = (json!(recorded), json!(rebuilt));
    let (path, recorded, rebuilt) = first_difference(&recorded, &rebuilt);
    Err(format!("`{}` is {}, but {source} {}", path.join("."), quote(recorded), quote(rebuilt)))
}

fn first_difference<'a>(a: &'a Value, b: &'a Value) -> (Vec<String>, &'a Value, &'a Value) {
    let inner = match (a, b) {
        (Value::Object(x), Value::Object(y)) => {
            x.keys().chain(y.keys()).find(|&key| a[key] != b[key]).map(|key| (key.clone(), &a[key], &b[key]))
        }
        (Value::Array(x), Value::Array(y)) => {
            (0..x.len().max(y.len())).find(|&at| a[at] != b[at]).map(|at| (at.to_string(), &a[at], &b[at]))
        }
        _ => None,
    };
    let Some((key, a, b)) = inner else { return (Vec::new(), a, b) };
    let (mut path, a, b) = first_difference(a, b);
    path.insert(0, key);
    (path, a, b)
}

fn quote(value: &Value) -> String {
    let text = value.to_string();
    text.char_indices().nth(QUOTED).map_or_else(|| text.clone(), |(end, _)| format!("{}...", &text[..end]))
}

/// The score that an episode records.
pub(super) fn recorded_score(episode: &Episode) -> Score {
    let verdict = |reward: Option<f64>, passed, reason: &str| match reward {
        Some(reward) => Verdict::Scored { reward, passed, reason: reason.to_owned() },
        None => Verdict::ungradable(reason),
    };
    let parts = episode.turns.last().into_iter().flat_map(|turn| &turn.verdicts).map(|part| Part {
        name: part.name.clone(),
        weight: part.weight,
        verdict: verdict(part.reward, part.passed, &part.reason),
    });
    Score { verdict: verdict(episode.reward, episode.passed, &episode.reason), parts: parts.collect() }
}

fn messages(messages: &[rlvr_ledger::Message]) -> Vec<Message> {
    messages.iter().map(|message| Message::new(&message.role, &message.content)).collect()
}

/// Stands in for an environment with the observations that an episode records.
struct Recording(std::vec::IntoIter<Transition>);

impl Recording {
    fn reset(episode: &Episode) -> Checked<Box<dyn rlvr_envs::Episode>> {
        let (_, later) = episode.turns.split_first().ok_or("the reset failed")?;
        let Episode { terminated, truncated, .. } = *episode;
        let later = later.iter().map(|turn| Transition { observation: messages(&turn.state), ..Transition::default() });
        let last = Transition { observation: messages(&episode.final_state), terminated, truncated };
        Ok(Box::new(Self(later.chain((terminated || truncated).then_some(last)).collect::<Vec<_>>().into_iter())))
    }
}

impl rlvr_envs::Episode for Recording {
    fn step(&mut self, _: &str) -> Checked<Transition> {
        self.0.next().ok_or_else(|| "the environment broke".to_owned())
    }
}

/// Without the environments: takes tasks, observations and verdicts as recorded, and holds the tokens against them.
pub(super) fn check_alone(job: &Job, step: u64, episodes: &[Episode]) -> Result<()> {
    let (limit, size) = (job.prompt_limit(job.config.sampling.max_tokens)?, job.config.sampling.group_size);
    let check = |index: usize| {
        let (recorded, first) = (&episodes[index], &episodes[index - index % size]);
        let env =
            job.config.env.iter().find(|env| env.id() == first.env_id).ok_or("the config has no such `env_id`")?;
        let state = messages(first.turns.first().map_or(&first.final_state, |turn| &turn.state));
        let prompt = job.chat.prompt(state.iter().map(|message| (message.role.as_str(), message.content.as_str())));
        let prompt = prompt.map_err(|error| error.to_string())?;
        if prompt.len() > limit {
            return Err(format!("its prompt has {} tokens, and the config allows {limit}", prompt.len()));
        }
        let header = Episode {
            env_id: first.env_id.clone(),
            env_version: first.env_version.clone(),
            task_id: first.task_id.clone(),
            max_reward: first.max_reward,
            ..header(job, step, index)
        };
        let opening = Opening { header, state: &state, prompt: &prompt, max_turns: env.max_turns() };
        let record = play(job, recorded, opening, Recording::reset(recorded))?;
        compare(recorded, record.finish(&mut std::iter::once(recorded_score(recorded))), "the rest of the record gives")
    };
    let fault = |index| check(index).err().map(|cause: String| episode_fault(index, &episodes[index], cause));
    (0..episodes.len()).into_par_iter().find_map_first(fault).map_or(Ok(()), Err)
}
