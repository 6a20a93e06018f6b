//! `rlvr export`

#[derive(clap::Args)]
#[command(after_help = "Example:\n  rlvr export")]
pub struct Export {}

impl Export {
    pub fn run(self) -> rlvr_grpo::Result<()> {
        Err(rlvr_grpo::Error::Failed("`rlvr export` is not built yet".to_owned()))
    }
}
