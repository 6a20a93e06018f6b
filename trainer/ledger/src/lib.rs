//! Signed trajectories and manifests.
