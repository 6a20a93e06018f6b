//! What can go wrong with a model: its files, or a computation.

use std::fmt::Display;
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A model or checkpoint file is missing, damaged, or asks for something unsupported.
    #[error("{}: {cause}", path.display())]
    Input { path: PathBuf, cause: String },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: String },
    #[error("the model's output is not finite, so its weights have diverged or are damaged; try a lower optim.lr")]
    NotFinite,
    #[error(transparent)]
    Tensor(#[from] candle_core::Error),
}

impl Error {
    pub(crate) fn input(path: &Path, cause: impl Display) -> Self {
        Self::Input { path: path.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn write(path: &Path, cause: impl Display) -> Self {
        Self::Write { path: path.to_owned(), cause: cause.to_string() }
    }
}
