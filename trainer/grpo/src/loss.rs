//! The loss of one sampled token, its gradient by the token's log-prob, and its weight in the batch.

use crate::config::{Grpo, Loss};

/// Differences of log-probs are clamped to this before `exp`, which keeps everything finite.
const MAX_GAP: f64 = 20.0;

pub(crate) struct Token {
    pub log_prob: f32,
    /// Under the weights that sampled it.
    pub old: f32,
    /// Under the weights that the run started from, where there is a KL term.
    pub reference: Option<f32>,
    pub advantage: f64,
}

pub(crate) struct Term {
    pub loss: f64,
    /// The gradient of `loss` by the log-prob.
    pub slope: f64,
    pub kl: f64,
    pub clipped: bool,
}

/// `a - b` clamped, and its derivative by `a`.
fn gap(a: f32, b: f32) -> (f64, f64) {
    let gap = f64::from(a) - f64::from(b);
    (gap.clamp(-MAX_GAP, MAX_GAP), if gap.abs() > MAX_GAP { 0.0 } else { 1.0 })
}

impl Grpo {
    pub(crate) fn term(&self, Token { log_prob, old, reference, advantage }: Token) -> Term {
        let (log_ratio, moves) = gap(log_prob, old);
        let ratio = log_ratio.exp();
        let d_ratio = ratio * moves;
        let bounded = ratio.clamp(1.0 - self.epsilon, 1.0 + self.epsilon_high());
        let clipped = bounded * advantage < ratio * advantage;
        let (loss, slope) =
            if clipped { (-bounded * advantage, 0.0) } else { (-ratio * advantage, -d_ratio * advantage) };

        let (d, moves) = gap(reference.unwrap_or(log_prob), log_prob);
        let estimate = d.exp_m1() - d;
        let (kl, d_kl) = (estimate * ratio, estimate * d_ratio - d.exp_m1() * moves * ratio);
        Term { loss: loss + self.beta * kl, slope: slope + self.beta * d_kl, kl, clipped }
    }
}

impl Loss {
    /// The weight of each token of each scored episode, given how many tokens each has sampled.
    pub(crate) fn weights(self, lengths: &[usize], max_tokens: usize) -> Vec<f64> {
        let total = lengths.iter().sum();
        let divisor = |length: usize| match self {
            Self::Dapo => total,
            Self::Grpo => length * lengths.len(),
            Self::DrGrpo => max_tokens * lengths.len(),
        };
        lengths.iter().map(|&length| 1.0 / divisor(length).max(1) as f64).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_loss_divides_the_clipped_sum_in_its_own_way() {
        let episodes: [(f64, &[f32]); 2] = [(1.0, &[1.0, 1.5]), (-1.0, &[0.5, 1.0, 1.1])];
        for (loss, expected) in [(Loss::Grpo, -0.066667), (Loss::Dapo, 0.14), (Loss::DrGrpo, 0.0875)] {
            let mut total = 0.0;
            for ((advantage, ratios), weight) in episodes.into_iter().zip(loss.weights(&[2, 3], 4)) {
                let token = |ratio: &f32| Token { log_prob: ratio.ln(), old: 0.0, reference: None, advantage };
                total += weight * ratios.iter().map(|ratio| Grpo::default().term(token(ratio)).loss).sum::<f64>();
            }
            assert!((total - expected).abs() < 1e-6, "{loss:?}: {total}");
        }
    }

    #[test]
    fn the_kl_term_keeps_the_ratio_in_its_gradient() {
        let grpo = Grpo { beta: 1.0, ..Grpo::default() };
        for (d, kl, slope) in [(-0.5, 0.106531, 0.5), (0.5, 0.148721, -0.5)] {
            let term = grpo.term(Token { log_prob: -1.0, old: -1.0, reference: Some(d - 1.0), advantage: 0.0 });
            assert!((term.kl - kl).abs() < 1e-6 && (term.loss - kl).abs() < 1e-6 && (term.slope - slope).abs() < 1e-6);
        }
    }

    #[test]
    fn log_prob_gaps_of_a_hundred_stay_finite() {
        let grpo = Grpo { beta: 0.1, ..Grpo::default() };
        for [log_prob, old, reference] in (0..8).map(|bits| [0, 1, 2].map(|bit| -100.0 * (bits >> bit & 1) as f32)) {
            let term = grpo.term(Token { log_prob, old, reference: Some(reference), advantage: -1.0 });
            assert!([term.loss, term.slope, term.kl].iter().all(|&value| (value as f32).is_finite()));
        }
    }
}
