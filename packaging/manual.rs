//! Usage: manual DIRECTORY
//!
//! Writes the man pages and shell completions of the clap definitions into `man1/`, `bash/`, `zsh/` and `fish/`.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use clap::{Command, CommandFactory};
use clap_complete::Shell;

fn main() -> io::Result<()> {
    let top = PathBuf::from(std::env::args_os().nth(1).ok_or(ErrorKind::InvalidInput)?);
    let folder = |name: &str| fs::create_dir_all(top.join(name)).map(|()| top.join(name));
    for program in [ctl::Cli::command(), mcp::Cli::command()] {
        let (name, mut program) = (program.get_name().to_owned(), program.disable_help_subcommand(true));
        program.build();
        write_pages(&program, &folder("man1")?)?;
        // Each shell looks for a program's completions under a name of its own kind.
        for (shell, file) in
            [(Shell::Bash, name.clone()), (Shell::Zsh, format!("_{name}")), (Shell::Fish, format!("{name}.fish"))]
        {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut program, &name, &mut script);
            fs::write(folder(&shell.to_string())?.join(file), script)?;
        }
    }
    Ok(())
}

fn write_pages(command: &Command, folder: &Path) -> io::Result<()> {
    let page = clap_mangen::Man::new(command.clone()).source(concat!("agentteams-runner ", env!("CARGO_PKG_VERSION")));
    page.generate_to(folder)?;
    command.get_subcommands().filter(|it| !it.is_hide_set()).try_for_each(|inner| write_pages(inner, folder))
}
