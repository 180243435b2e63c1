//! Shell completions and man pages, for both programs.

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use clap::{Command, Subcommand};
use clap_complete::Shell;

use hm_client::BadFile;

#[derive(Clone, Debug, Subcommand)]
pub enum Manual {
    /// Print a shell's completion script
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
    /// Write the man pages into a folder
    Man {
        /// Made if need be, such as ~/.local/share/man/man1
        folder: PathBuf,
    },
}

impl Manual {
    pub fn write(&self, mut program: Command) -> Result<(), BadFile> {
        match self {
            Self::Completions { shell } => {
                // The generator panics on a closed pipe, so it writes to memory.
                let name = program.get_name().to_owned();
                let mut script = Vec::new();
                clap_complete::generate(*shell, &mut program, name, &mut script);
                match io::stdout().write_all(&script) {
                    Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                        let remedy = "send it to a file that can be written";
                        Err(BadFile::new("standard output".as_ref(), error, remedy))
                    }
                    _ => Ok(()),
                }
            }
            Self::Man { folder } => std::fs::create_dir_all(folder)
                .and_then(|()| clap_mangen::generate_to(program, folder))
                .map_err(|error| BadFile::new(folder, error, "name a folder that you can write")),
        }
    }
}
