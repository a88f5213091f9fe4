//! The `bareib` command.

fn main() -> std::process::ExitCode {
    bareib::main()
}
