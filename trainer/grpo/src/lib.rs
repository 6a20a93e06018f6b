//! The GRPO training loop.
