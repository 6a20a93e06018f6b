//! Random numbers as a pure function of a key, so that no order of work, thread count or resume can change them.

/// 64 random bits for a key such as `[stream, seed, step, group, rollout, position]`.
///
/// Stored runs depend on these values: they must never change.
pub fn random(key: &[u64]) -> u64 {
    key.iter().fold(0, |state, &part| mix(mix(state) ^ part))
}

/// A number in `[0, 1)` for a key.
pub fn uniform(key: &[u64]) -> f64 {
    (random(key) >> 11) as f64 / (1u64 << 53) as f64
}

/// One step of SplitMix64.
fn mix(state: u64) -> u64 {
    let z = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mixer_is_splitmix64() {
        assert_eq!(mix(0), 0xe220_a839_7b1d_cdaf);
    }

    #[test]
    fn neighbouring_keys_do_not_collide() {
        let keys = (0..20u64.pow(3)).map(|i| [i % 20, i / 20 % 20, i / 400]);
        let values: std::collections::HashSet<u64> = keys.map(|key| random(&key)).collect();
        assert_eq!(values.len(), 8000);
    }
}
