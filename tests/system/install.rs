//! Both programs as a user gets them: from the README's script, or installed outside the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use hm_tests::{Cluster, program, root, run};

use crate::builds::{QUICK, building, turn};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn install(place: &Cluster) -> Command {
    let mut cargo = building("cargo");
    cargo.current_dir(place.dir()).args(["install", "--locked", "--root", "."]);
    cargo
}

/// The main job, with nothing but the installed programs on the PATH.
fn elects_and_fails_over(place: &Cluster) {
    let installed = |words: &str| {
        let mut words = words.split(' ');
        let mut command = Command::new(place.path("bin").join(words.next().unwrap()));
        command.current_dir(place.dir()).env("HM_DIR", place.dir()).args(words);
        command
    };
    for name in ["hmnode", "hmctl"] {
        run(&mut installed(&format!("{name} --version"))).printed(&format!("{name} {VERSION}"));
    }
    let up = format!("hmctl up --nodes 3 --lease 2s --base-port {}", place.ports.base);
    run(installed(&up).args(place.scribe())).succeeded().printed("n3 leads");
    let daemon = fs::read_link(format!("/proc/{}/exe", place.pid("n3"))).unwrap();
    assert_eq!(daemon, place.path("bin/hmnode").canonicalize().unwrap());
    let term = place.wait_written_above(0);
    run(&mut installed("hmctl kill-leader")).succeeded().printed("became leader");
    place.wait_written_above(term);
    run(&mut installed("hmctl down")).succeeded();
}

#[test]
fn the_local_script_starts_54_nodes_and_its_suggestions_work_when_pasted() {
    let place = Cluster::empty();
    let mut script = Command::new(root().join("deploy/local.sh"));
    script.current_dir(place.dir()).env("HM_DIR", place.dir()).envs(QUICK);
    script.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("local"));
    // The lease is long because nothing is optimised, and other tests are compiling.
    script.args(["--lease=2s", &format!("--base-port={}", place.ports.base)]);
    let started = run(&mut script).succeeded().printed("Leader n54").printed("54 of 54");
    let (_, suggestions) = started.stdout.split_once("Try next:").unwrap();
    run(Command::new("bash").current_dir(place.dir()).args(["-euc", suggestions]))
        .succeeded()
        .printed("Leader n53")
        .printed("n54 leads")
        .printed("Stopped 54 nodes");
}

#[test]
fn the_packages_install_and_run() {
    let (place, turn) = (Cluster::empty(), turn());
    let mut package = Command::new("cargo");
    package.current_dir(root()).args(["package", "--workspace", "--exclude", "hm-tests"]);
    run(package.args(["--no-verify", "--allow-dirty", "--target-dir"]).arg(place.dir()))
        .succeeded();
    for name in ["hm-proto", "hm-sim", "hm-client", "hm-cli", "hmnode", "hmctl"] {
        let file = format!("package/{name}-{VERSION}.crate");
        run(Command::new("tar").current_dir(place.dir()).args(["-xmf", &file])).succeeded();
        for file in ["LICENSE", "README.md"] {
            let packed = fs::read(place.path(&format!("{name}-{VERSION}/{file}"))).unwrap();
            assert_eq!(packed, fs::read(root().join(file)).unwrap());
        }
    }
    let libraries = ["hm-proto", "hm-client", "hm-cli", "hm-sim"];
    let patch = |name| format!("--config=patch.crates-io.{name}.path='{name}-{VERSION}'");
    for (name, needs) in [("hmnode", &libraries[..3]), ("hmctl", &libraries[..])] {
        let path = format!("--path={name}-{VERSION}");
        run(install(&place).arg(path).args(needs.iter().map(patch))).succeeded();
    }
    drop(turn);
    elects_and_fails_over(&place);
}

/// This installs the last commit, without any changes since.
#[test]
fn a_git_url_installs_and_runs() {
    let (place, turn) = (Cluster::empty(), turn());
    let url = format!("file://{}", root().display());
    run(install(&place).args(["--git", &url, "hmnode", "hmctl"])).succeeded();
    drop(turn);
    elects_and_fails_over(&place);
}

#[test]
fn completions_complete_and_man_pages_render() {
    let place = Cluster::empty();
    for (name, begun, whole) in [("hmnode", "--pro", "--probe"), ("hmctl", "dep", "deploy")] {
        let with = |words: &[&str]| {
            let mut command = Command::new(program(name));
            run(command.current_dir(place.dir()).env("HM_NODE", "n1").args(words))
        };
        for shell in ["elvish", "fish", "powershell", "zsh"] {
            with(&["completions", shell]).succeeded().printed(whole.trim_start_matches('-'));
        }
        fs::write(place.path("script"), with(&["completions", "bash"]).succeeded().stdout).unwrap();
        let tab = format!(
            "source ./script; COMP_WORDS=({name} {begun}); COMP_CWORD=1; \
             _{name} {name} {begun} {name}; echo \"${{COMPREPLY[@]}}\""
        );
        run(Command::new("bash").current_dir(place.dir()).args(["-c", &tab])).printed(whole);
        with(&["man", "man/man1"]).succeeded();
        with(&["man", "script/man1"]).exited(2).complained("name a folder");
    }
    for (page, text) in [("hmnode", "--state-dir"), ("hmctl-deploy-compose", "--image")] {
        let file = Path::new("man/man1").join(format!("{page}.1"));
        let mut man = Command::new("man");
        man.current_dir(place.dir()).env("LC_ALL", "C").arg("-l").arg(file);
        run(&mut man).succeeded().printed(text);
    }
}
