//! One episode as it is played: its tokens, which only ever grow, and its turns. No model is needed here.

use rlvr_envs::{Attempt, Score, Transition, Verdict};
use rlvr_ledger::{Episode, Message, Outcome, Segment, Turn};
use rlvr_model::{Chat, Pick};

use crate::Result;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub max_tokens: usize,
    pub max_turn_tokens: usize,
    pub max_turns: usize,
    pub context: usize,
}

pub(crate) struct Record {
    episode: Episode,
    segment: Segment,
    limits: Limits,
    /// Where the current turn's state starts, and where its action starts.
    turn_start: usize,
    action_start: usize,
    /// Whether the last action was ended by a limit instead of a stop token.
    cut: bool,
    /// Why the environment could not play the episode.
    broken: Option<String>,
}

fn messages(messages: &[rlvr_envs::Message]) -> Vec<Message> {
    messages.iter().map(|message| Message::new(&message.role, &message.content)).collect()
}

/// The outcome, reward, `passed` and reason of a verdict.
fn parts(verdict: Verdict) -> (Outcome, Option<f64>, bool, String) {
    match verdict {
        Verdict::Scored { reward, passed, reason } => (Outcome::Scored, Some(reward), passed, reason),
        Verdict::Ungradable { reason } => (Outcome::Ungradable, None, false, reason),
    }
}

impl Record {
    pub fn new(episode: Episode, state: &[rlvr_envs::Message], prompt: &[u32], limits: Limits) -> Self {
        // Until a turn takes it, the newest state is the final one.
        let episode = Episode { final_state: messages(state), ..episode };
        let segment = Segment { tokens: prompt.to_vec(), mask: vec![0; prompt.len()], logprobs: Vec::new() };
        Self { episode, segment, limits, turn_start: 0, action_start: prompt.len(), cut: false, broken: None }
    }

    pub fn tokens(&self) -> &[u32] {
        &self.segment.tokens
    }

    pub fn sampled(&self) -> usize {
        self.segment.logprobs.len()
    }

    /// Adds a sampled token, and returns the action if that token ends the turn.
    pub fn push(&mut self, pick: Pick, chat: &Chat) -> Result<Option<String>> {
        self.segment.tokens.push(pick.token);
        self.segment.mask.push(1);
        self.segment.logprobs.push(pick.log_prob);
        let end = self.tokens().len();
        let Limits { max_tokens, max_turn_tokens, context, .. } = self.limits;
        let at_limit = self.sampled() >= max_tokens || end - self.action_start >= max_turn_tokens || end >= context;
        self.cut = !chat.is_stop(pick.token);
        if self.cut && !at_limit {
            return Ok(None);
        }
        let action = chat.text(&self.tokens()[self.action_start..])?;
        let state = std::mem::take(&mut self.episode.final_state);
        self.episode.turns.push(Turn { state, action: action.clone(), start: self.turn_start, end, ..Turn::default() });
        Ok(Some(action))
    }

    /// Takes what the last action led to, and returns whether the policy has another turn.
    pub fn observe(&mut self, transition: &Transition, chat: &Chat) -> Result<bool> {
        self.episode.final_state = messages(&transition.observation);
        let Limits { max_tokens, max_turns, context, .. } = self.limits;
        if !transition.terminated
            && !transition.truncated
            && self.episode.turns.len() < max_turns
            && self.sampled() < max_tokens
        {
            let end = self.tokens().len();
            let observation =
                transition.observation.iter().map(|message| (message.role.as_str(), message.content.as_str()));
            let tokens = chat.observation(self.tokens()[end - 1], observation)?;
            if end + tokens.len() < context {
                (self.turn_start, self.action_start) = (end, end + tokens.len());
                self.segment.tokens.extend(tokens);
                self.segment.mask.resize(self.action_start, 0);
                return Ok(true);
            }
        }
        self.episode.terminated = transition.terminated && !self.cut;
        self.episode.truncated = !self.episode.terminated;
        Ok(false)
    }

    pub fn abandon(&mut self, reason: String) {
        self.broken = Some(reason);
    }

    /// What the verifiers are shown, unless the environment broke.
    pub fn attempt(&self) -> Option<Attempt> {
        let response = self.episode.turns.last().filter(|_| self.broken.is_none())?.action.clone();
        let sampled = self.segment.tokens.iter().zip(&self.segment.mask).filter(|&(_, &mask)| mask == 1);
        Some(Attempt { response, completion_ids: Some(sampled.map(|(&token, _)| token).collect()) })
    }

    /// The finished episode. `scores` yields the next score of the group's attempts.
    pub fn finish(self, scores: &mut impl Iterator<Item = Score>) -> Episode {
        let Self { mut episode, segment, broken, .. } = self;
        let score = broken.map_or_else(|| scores.next().ok_or("the environment gave no verdict".to_owned()), Err);
        let score = score.unwrap_or_else(|reason| Score { verdict: Verdict::ungradable(reason), parts: Vec::new() });
        (episode.outcome, episode.reward, episode.passed, episode.reason) = parts(score.verdict);
        episode.turns.iter_mut().for_each(|turn| turn.reward = episode.reward.map(|_| 0.0));
        if let Some(last) = episode.turns.last_mut() {
            last.reward = episode.reward;
            last.verdicts.extend(score.parts.into_iter().map(|part| {
                let (outcome, reward, passed, reason) = parts(part.verdict);
                rlvr_ledger::Verdict { name: part.name, weight: part.weight, outcome, reward, passed, reason }
            }));
        }
        Episode { segments: vec![segment], ..episode }
    }
}
