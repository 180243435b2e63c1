//! Generate, start, inspect, break and simulate `hmnode` clusters.

mod agreement;
mod args;
mod cluster;
mod commands;
mod compose;
mod duties;
mod failure;
mod feed;
mod folder;
mod local;
mod lock;
mod places;
mod resilience;
mod resize;
mod resolver;
mod shape;
mod started;
mod survey;
mod twins;
mod view;
mod wait;

use std::process::ExitCode;

fn main() -> ExitCode {
    hm_cli::inherited::reset_process();
    commands::run(args::parse()).unwrap_or_else(|error| failure::report(&error))
}
