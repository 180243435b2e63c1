fn main() -> std::process::ExitCode {
    hmnode::daemon::main()
}
