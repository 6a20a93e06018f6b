//! Children on Linux.

mod child;
mod policy;
mod syscalls;

pub(super) use child::Child;
pub(super) use policy::{Confinement, Policy};
