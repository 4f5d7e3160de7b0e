//! What to say to someone who types a subcommand that perf has and we do not.

use clap::error::{ContextKind, ContextValue};

/// `None` for any other mistake, which clap explains.
pub fn advice(error: &clap::Error) -> Option<String> {
    let ContextValue::String(name) = error.get(ContextKind::InvalidSubcommand)? else {
        return None;
    };
    let instead = match name.as_str() {
        "stat" => {
            "`perf stat` counts events; `collector run -e EVENT -- COMMAND` samples them, and \
             shows where they happen"
        }
        "annotate" => "use `collector report --annotate FUNCTION`",
        "mem" | "c2c" => "use `collector run --mem`, which reports memory levels and cache lines",
        "sched" | "lock" | "timechart" | "offcpu" | "off-cpu" => {
            "`collector run --off-cpu` shows where threads wait"
        }
        "trace" | "ftrace" | "probe" => {
            "collector samples and does not trace, so use perf for that; `collector list` shows \
             the events that it can sample"
        }
        "flamegraph" => "use `collector run -o flame.svg` or `collector report -o flame.svg`",
        "data" | "convert" => {
            "`collector report FILE -o OUTPUT` converts to .json, .folded, .html, .svg or .pb.gz"
        }
        "archive" | "buildid-cache" | "buildid-list" | "inject" => {
            "`collector report perf.data -o profile.pb.gz` saves a profile with its names, which \
             needs no binaries"
        }
        "evlist" => "`collector report FILE` shows each event of a profile",
        "daemon" => "use `collector serve` to profile continuously",
        "test" | "check" => "`collector doctor` says what this machine can do",
        "version" => "use `collector --version`",
        _ => return None,
    };
    Some(format!("there is no `collector {name}`: {instead}"))
}
