//! The tiny random model, for the tests of this crate.

use std::path::{Path, PathBuf};

use rlvr_model::{Folder, Model, Settings};
use serde_json::{Value, json};

use crate::Config;

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

/// A config for the tiny model with these settings, and the model as its run would start.
pub fn tiny(mut settings: Value) -> (Config, Model) {
    settings["model"]["name"] = json!(path("tiny"));
    settings["env"] = json!([{"kind": "math", "max_turns": 3}]);
    let config: Config = serde_json::from_value(settings).unwrap();
    let lora = config.lora();
    let settings = Settings {
        lora: lora.as_ref(),
        train_base: lora.is_none(),
        kernels: config.model.kernels,
        ..Settings::default()
    };
    let model = Model::load(&Folder::open(&config.model.name).unwrap(), settings).unwrap();
    (config, model)
}
