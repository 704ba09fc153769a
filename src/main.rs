//! The `davit` program. All of its code is in the library.

fn main() -> std::process::ExitCode {
    davit::main()
}
