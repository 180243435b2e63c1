//! `hmctl sim`.

mod args;
mod election;
mod faults;
mod paper;

use anyhow::Result;

pub use args::Args;

pub fn run(args: &Args) -> Result<()> {
    if args.paper {
        paper::run(args);
        Ok(())
    } else if args.faults {
        faults::campaign(args)
    } else if args.exhaustive {
        faults::exhaustive(args)
    } else {
        election::run(args)
    }
}
