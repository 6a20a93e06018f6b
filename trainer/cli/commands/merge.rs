//! `rlvr merge`

#[derive(clap::Args)]
#[command(after_help = "Example:\n  rlvr merge")]
pub struct Merge {}

impl Merge {
    pub fn run(self) -> rlvr_grpo::Result<()> {
        Err(rlvr_grpo::Error::Failed("`rlvr merge` is not built yet".to_owned()))
    }
}
