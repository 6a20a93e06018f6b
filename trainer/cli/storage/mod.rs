//! A run's mirror in object storage.
