fn main() -> std::process::ExitCode {
    hmnode::run_daemon()
}
