//! Bundles the viewer's script. The result is committed, so that installing needs no Node.

use std::fs;

use anyhow::{Result, ensure};

use crate::packages::{install_node_modules, node_tool};
use crate::shell::{run, target_directory, workspace};

const SCRIPT: &str = "collector/viewer/viewer.js";

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing: lint all scripts for browsers and Node, and fail if the committed bundle differs
    #[arg(long)]
    check: bool,
}

pub fn build(args: &Args) -> Result<()> {
    install_node_modules()?;
    let lint = if args.check { ["ci", "--colors=off"] } else { ["check", "--write"] };
    run(node_tool("biome")?.args(lint).arg("--error-on-warnings"))?;
    run(node_tool("tsc")?.args(["--project", "collector/viewer"]))?;
    let rebuilt = target_directory().join("viewer.js");
    let mut esbuild = node_tool("esbuild")?;
    esbuild.args(["collector/viewer/src/main.tsx", "--bundle", "--minify", "--target=es2023"]);
    esbuild.args(["--line-limit=200", "--log-level=warning"]);
    run(esbuild.arg(format!("--outfile={}", rebuilt.display())))?;
    let (script, rebuilt) = (workspace().join(SCRIPT), fs::read(rebuilt)?);
    if !args.check {
        return Ok(fs::write(script, rebuilt)?);
    }
    ensure!(fs::read(script)? == rebuilt, "{SCRIPT} is stale: run `cargo xtask build-viewer`");
    Ok(())
}
