//! The ledger through its public interface, in one test binary.

mod format;
mod keys;
mod kill;
mod sample;
mod sft;
mod tamper;
mod writer;
