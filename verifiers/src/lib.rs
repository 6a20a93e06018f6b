//! Verifiers turn a response into a verdict. They know nothing of models or environments.

mod math;
mod reasoning;
mod verifier;

pub use math::{AnswerFormat, CountdownVerifier, MathVerifier};
pub use verifier::{Attempt, Message, Subject, Verdict, Verifier};
