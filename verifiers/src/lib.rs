//! Verifiers turn a response into a verdict. They know nothing of models or environments.

mod code;
mod format;
mod length;
mod math;
mod python;
mod reasoning;
mod sandbox;
mod verifier;

pub use code::CodeVerifier;
pub use format::FormatVerifier;
pub use length::{LengthUnit, LengthVerifier};
pub use math::{AnswerFormat, CountdownVerifier, MathVerifier};
pub use python::{PythonReward, PythonRewardError};
pub use sandbox::{Sandbox, SandboxConfig, SandboxError, SandboxMode};
pub use verifier::{Attempt, Message, Subject, Verdict, Verifier};
