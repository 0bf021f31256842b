//! Parses the command line, and names the `REHOME_` variable that is at fault.

use std::{collections::BTreeSet, env};

use clap::{
    Command, Parser,
    error::{ContextKind, ContextValue, ErrorKind},
};

use super::habits;

/// Each variable of any subcommand, with its flag.
fn variables(command: &Command) -> BTreeSet<(String, String)> {
    let own =
        command.get_arguments().filter_map(|flag| Some((flag.get_env()?.to_str()?.into(), flag.get_long()?.into())));
    own.chain(command.get_subcommands().flat_map(variables)).collect()
}

/// Only a near miss is refused, as Kubernetes sets variables such as `REHOME_PORT` for a Service of that name.
fn misspelling(known: &BTreeSet<(String, String)>) -> Option<String> {
    let set = env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(|name| name.starts_with("REHOME_"));
    set.filter(|name| !name.ends_with("_PORT")).find_map(|name| {
        let (distance, meant) = crate::cluster::nearest(&name, known.iter().map(|(other, _)| other))?;
        (1..=2).contains(&distance).then(|| format!("{name} is not a setting; did you mean {meant}?\n"))
    })
}

/// Exits with status 2 if the command line or a variable is wrong.
pub fn parse<C: Parser>() -> C {
    let mut command = C::command().bin_name(habits::program_name());
    let known = variables(&command);
    if let Some(complaint) = misspelling(&known) {
        clap::Error::raw(ErrorKind::UnknownArgument, complaint).exit();
    }
    let words = habits::with_flags_last(env::args_os().collect());
    let parsed = command.try_get_matches_from_mut(words).and_then(|matches| C::from_arg_matches(&matches));
    parsed.unwrap_or_else(|mut error| {
        if let Some(ContextValue::String(shown)) = error.get(ContextKind::InvalidArg) {
            let flag = shown.trim_start_matches('-').split([' ', '[', '=']).next().unwrap_or_default();
            if let Some((name, _)) = known.iter().find(|(name, long)| long == flag && env::var_os(name).is_some()) {
                error.insert(ContextKind::InvalidArg, ContextValue::String(format!("--{flag} or {name}")));
            }
        }
        error.exit()
    })
}
