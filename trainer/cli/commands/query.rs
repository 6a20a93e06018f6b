//! `rlvr query`

#[derive(clap::Args)]
#[command(after_help = "Example:\n  rlvr query")]
pub struct Query {}

impl Query {
    pub fn run(self) -> rlvr_grpo::Result<()> {
        Err(rlvr_grpo::Error::Failed("`rlvr query` is not built yet".to_owned()))
    }
}
