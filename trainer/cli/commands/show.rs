//! `rlvr show`

#[derive(clap::Args)]
#[command(after_help = "Example:\n  rlvr show")]
pub struct Show {}

impl Show {
    pub fn run(self) -> rlvr_grpo::Result<()> {
        Err(rlvr_grpo::Error::Failed("`rlvr show` is not built yet".to_owned()))
    }
}
