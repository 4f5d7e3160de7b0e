//! Build, test and measurement tasks: `cargo xtask --help`.

mod accuracy;
mod arm64;
mod bench;
mod ebpf;
mod image;
mod java;
mod node;
mod packages;
mod python;
mod run;
mod shell;
mod soak;
mod stalls;
mod test;
mod viewer;

use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask", about = "Build, test and measurement tasks")]
enum Task {
    /// Build the release binary
    Build,
    /// Build the BPF objects, installing what that needs
    BuildEbpf(ebpf::Args),
    /// Lint and bundle the viewer's script, installing what that needs
    BuildViewer(viewer::Args),
    /// Build it and profile, through sudo when needed
    #[command(disable_help_flag = true)]
    Run(run::RunArgs),
    /// Build it and put it where sudo finds it
    Install(run::InstallArgs),
    /// Install what the tests need, and run them
    Test(test::Args),
    /// Score the repair on real programs with known true stacks
    Accuracy(accuracy::Args),
    /// Run the tests that boot a guest on every kernel that they know
    Kernels,
    /// Test every version of CPython, and check its layout against its headers
    Python(python::Args),
    /// Test every version of HotSpot
    Java(java::Args),
    /// Test every version of Node, from conda-forge
    Node(node::Args),
    /// Measure the cost against other profilers
    Bench(bench::Args),
    /// Build a static binary into a container image, with podman or docker
    Image(image::Args),
    /// Check that `collector serve` levels off under load, and leaves nothing behind
    Soak(soak::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Build => shell::build_release().map(drop),
        Task::BuildEbpf(args) => ebpf::build(&args),
        Task::BuildViewer(args) => viewer::build(&args),
        Task::Run(args) => run::run(args),
        Task::Install(args) => run::install(args),
        Task::Test(args) => test::run(args),
        Task::Accuracy(args) => accuracy::run(args),
        Task::Kernels => test::on_all_kernels(),
        Task::Python(args) => python::run(args),
        Task::Java(args) => java::run(args),
        Task::Node(args) => node::run(args),
        Task::Bench(args) => bench::run(args),
        Task::Image(args) => image::build(args),
        Task::Soak(args) => soak::run(args),
    }
}
