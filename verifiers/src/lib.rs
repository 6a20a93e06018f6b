//! Verifiers turn a response into a verdict. They know nothing of models or environments.

mod verifier;

pub use verifier::{Attempt, Message, Subject, Verdict, Verifier};
