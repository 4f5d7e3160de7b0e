//! The flags behind the settings of lower layers, which know nothing of the command line.

/// Lets a subcommand flatten `$settings`, parsed as `$flags`, whose fields have the same names.
macro_rules! settings {
    ($flags:ident => $settings:ty { $($field:ident),* } $(, $other:ident: $value:expr)?) => {
        impl clap::FromArgMatches for $settings {
            fn from_arg_matches(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
                let $flags { $($field),* } = $flags::from_arg_matches(matches)?;
                Ok(Self { $($field,)* $($other: $value)? })
            }

            fn update_from_arg_matches(
                &mut self,
                matches: &clap::ArgMatches,
            ) -> Result<(), clap::Error> {
                Self::from_arg_matches(matches).map(|parsed| *self = parsed)
            }
        }

        impl clap::Args for $settings {
            fn augment_args(command: clap::Command) -> clap::Command {
                $flags::augment_args(command)
            }

            fn augment_args_for_update(command: clap::Command) -> clap::Command {
                $flags::augment_args_for_update(command)
            }
        }
    };
}

mod capture;
mod choices;
mod input;
mod output;
mod push;
mod server;

pub use server::from_environment;
