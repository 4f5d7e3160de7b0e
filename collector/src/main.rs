#[global_allocator]
static ALLOCATOR: collector::cli::Allocator = collector::cli::Allocator;

fn main() -> std::process::ExitCode {
    collector::cli::main()
}
