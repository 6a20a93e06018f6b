//! How much memory a model's parts take, from its config alone.

use crate::backprop::head_tokens;
use crate::ops::portable::{PAGE, most_pages, most_scores};
use crate::{Architecture, Kernels, Precision, Settings, Target};

/// Sizes in bytes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Footprint {
    /// All the weights, as loaded.
    pub weights: u64,
    /// One f32 copy of the trainable weights, and of the largest of them.
    pub trainable: u64,
    pub largest_trainable: u64,
    /// For each token: its keys and values, the least that a backward pass keeps of it, and the most.
    pub cache: u64,
    pub least_kept: u64,
    pub most_kept: u64,
    /// For each token of a batch: the activations and gradients of the one block that is being worked on.
    pub block: u64,
    /// For each rollout of a batch: its logits and log-probs.
    pub logits: u64,
    /// The output head's buffers in a backward pass.
    pub head: u64,
    /// A sequence takes room in the cache for a whole number of so many tokens.
    pub page: u64,
    /// The most tokens that the cache can hold.
    pub most_cached: u64,
    /// For each pair of a query and a token of its context, and for all the pairs that are worked on at once.
    pub score: u64,
    pub most_scores: u64,
}

impl Architecture {
    pub fn footprint(&self, settings: Settings<'_>) -> Footprint {
        let [vocab, hidden, intermediate, layers] =
            [self.vocab, self.hidden, self.intermediate, self.layers].map(|size| size as f64);
        let (queries, keys) = ((self.heads.query * self.heads.size) as f64, (self.heads.kv * self.heads.size) as f64);
        let shape = |target: &Target| target.module(self).1.map(|size| size as f64);
        let blocks = layers * Target::ALL.iter().map(|target| shape(target).iter().product::<f64>()).sum::<f64>();
        let base = blocks + vocab * hidden * if self.tied { 1.0 } else { 2.0 };
        let (rank, targets) = settings.lora.map_or((0.0, &[][..]), |lora| (lora.rank as f64, &lora.targets));
        let adapter = layers * rank * targets.iter().flat_map(shape).sum::<f64>();
        let (frozen, trainable) = if settings.train_base { (0.0, base + adapter) } else { (base, adapter) };

        let half = settings.frozen == Precision::Bf16 || (settings.frozen == Precision::Auto && self.bf16);
        // The tuned ops hold each weight in two layouts, and an adapter in three. The portable ones hold it in the type
        // that they multiply in, and a trainable one in f32 too.
        let (portable, rounds) = (settings.kernels == Kernels::Portable, settings.rounds(self));
        let weights = match settings.kernels {
            Kernels::Tuned => 2.0 * (frozen * if half { 2.0 } else { 4.0 } + trainable * 4.0) + adapter * 4.0,
            Kernels::Portable if rounds => 2.0 * frozen + 6.0 * trainable,
            Kernels::Portable => 4.0 * (frozen + trainable),
        };
        let floats = |count: f64| (4.0 * count) as u64;
        Footprint {
            weights: weights as u64,
            trainable: floats(trainable),
            largest_trainable: floats(if settings.train_base {
                vocab.max(intermediate) * hidden
            } else {
                rank * intermediate
            }),
            cache: floats(layers * if rounds { keys } else { 2.0 * keys }),
            least_kept: self.tape_bytes(0) as u64,
            most_kept: self.tape_bytes(self.layers) as u64,
            block: floats(9.0 * hidden + 6.0 * queries + 6.0 * keys + 6.0 * intermediate),
            logits: floats(if portable { 4.0 } else { 2.0 } * vocab),
            head: floats(3.0 * vocab * head_tokens(settings.batch_tokens) as f64),
            page: if portable { PAGE as u64 } else { 1 },
            most_cached: if portable { (most_pages(self.heads) * PAGE) as u64 } else { u64::MAX },
            score: floats(if portable { 6.0 * self.heads.query as f64 } else { 0.0 }),
            most_scores: floats(6.0 * most_scores(settings.on_gpu()) as f64),
        }
    }
}
