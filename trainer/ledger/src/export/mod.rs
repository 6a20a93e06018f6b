//! Training data made from runs, with a signed manifest of its own.

mod manifest;

pub use manifest::{ExportReport, ExportSource, Format, Kind, is_export, verify_export};
