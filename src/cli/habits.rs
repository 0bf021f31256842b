//! What kubectl's users expect of a command line: flags before the subcommand, a plugin's name, and completions.

use std::{ffi::OsString, path::Path};

use clap::CommandFactory;

use super::{Command, Exit, Failure, output::write_out};

/// These take a value, and may stand before the subcommand.
const LEADING_FLAGS: [&str; 5] = ["--context", "--kubeconfig", "--namespace", "-n", "--server"];

/// Moves leading flags to the end. Unlike a global flag, one that the subcommand would ignore is then refused.
pub fn with_flags_last(mut words: Vec<OsString>) -> Vec<OsString> {
    let mut end = 1;
    while let Some(word) = words.get(end).and_then(|word| word.to_str()) {
        match word.split_once('=') {
            Some((flag, _)) if LEADING_FLAGS.contains(&flag) => end += 1,
            None if LEADING_FLAGS.contains(&word) => end += 2,
            _ => break,
        }
    }
    if let Some(rest) = words.get_mut(1..).filter(|rest| rest.len() >= end) {
        rest.rotate_left(end - 1);
    }
    words
}

/// What the user typed to get here, for usage lines.
pub fn program_name() -> &'static str {
    let is_plugin = std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with("kubectl-rehome"));
    if is_plugin { "kubectl rehome" } else { "rehome" }
}

const EXAMPLES: &str = "\
Examples:
  source <(rehome completion bash)
  rehome completion fish > ~/.config/fish/completions/rehome.fish";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Completion {
    /// The shell
    shell: clap_complete::Shell,
}

impl Completion {
    pub fn run(self) -> Result<Exit, Failure> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Command::command(), "rehome", &mut script);
        write_out(&script)?;
        Ok(Exit::Done)
    }
}
