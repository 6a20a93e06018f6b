//! A decoder with an explicit backward pass on the CPU or a GPU, its sampler, and its chat format.
//!
//! It knows nothing of rewards, tasks or run folders.

mod architecture;
mod backend;
mod backprop;
mod batch;
mod calls;
mod chat;
mod choices;
mod classifier;
mod decoder;
mod draw;
mod dumps;
mod error;
mod families;
mod fields;
mod folder;
mod footprint;
mod layers;
mod load;
mod lora;
mod merge;
mod model;
mod openings;
mod optimizer;
mod parameters;
mod peft;
mod random;
mod rope;
mod sampler;
mod schema;
mod selftest;
mod store;
mod supervised;
mod tape;
mod template;
#[cfg(test)]
mod tests;
mod vocabulary;

pub use architecture::Architecture;
pub use backend::{Adam, BackendKind, Gpu, GpuFault, Kernels, Update, peak_gigaflops};
pub use backprop::{Pass, Sequence};
pub use chat::Chat;
pub use choices::Choice;
pub use classifier::Classifier;
pub use draw::Sampling;
pub use error::{Error, Result};
pub use folder::Folder;
pub use footprint::Footprint;
pub use lora::{Lora, Target};
pub use merge::{Dtype, Rounding, merge};
pub use model::{Model, Precision, Reserve, Settings};
pub use optimizer::{Gradients, Moments};
pub use random::{random, uniform};
pub use sampler::{Pick, Request, Sampler, Slot};
pub use selftest::{Comparison, check_cpu};
pub use store::{Saved, read_tensors, write_tensors};
pub use supervised::{Dialogue, Example};
pub use tape::Kept;
