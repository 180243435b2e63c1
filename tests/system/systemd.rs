//! The generated units, unedited, under a real systemd.

use hm_tests::doc_block;
use hm_tests::platforms::Platform;

#[test]
fn units_start_fail_over_reload_reboot_and_stop_with_a_job_and_an_address() {
    let host = Platform::systemd();
    let job = r#"echo $HM_TERM >state; test -O $HOME/ && echo "at home $(grep CapEff /proc/self/status)"
        trap "sleep 0.3; echo stopped in order; exit" TERM; while sleep 0.05; do :; done"#;
    let flags = format!("--lease 2s --vip 192.0.2.100/32@lo -- sh -c '{job}'");
    host.deploy_units(&flags);
    let (first, term) = host.leading_unit();
    host.wait(&format!(
        "grep -qx {term} /var/lib/{first}-job/state; ip addr show lo | grep 192.0.2.100"
    ));
    host.wait(&format!(r"journalctl -u {first} | grep -P 'at home CapEff:\s+0+400$'"));
    host.sh(&format!("systemctl show -p OOMPolicy {first}")).printed("continue");

    host.sh(&format!("systemctl kill --kill-whom=main --signal=KILL {first}"));
    host.wait(&format!(
        "journalctl | grep 'became leader.*from=\"n3\"'; systemctl is-active {first}"
    ));
    host.wait("journalctl -p warning | grep 'link to n3 is down'");
    assert!(!host.sh("journalctl -p warning").stdout.contains("became leader"));

    let (frozen, term) = host.leading_unit();
    host.sh(&format!("systemctl kill --kill-whom=main --signal=STOP {frozen}"));
    host.wait(&format!("journalctl -u {frozen} | grep 'Watchdog timeout'"));
    let steady = host.leading_unit();
    assert!(steady.1 > term);

    for step in ["add", "use", "remove", "remove"] {
        host.wait(&format!("hmctl key {step}"));
        host.sh("cp .hm/cluster.key /etc/hmnode; systemctl reload hmnode hmnode-2 hmnode-3");
    }
    host.sh("sed -i 's/^version = 1/version = 2/; s/^hold_down = .*/hold_down = \"4s\"/' .hm/topology.toml
             cp .hm/topology.toml /etc/hmnode; systemctl reload hmnode");
    host.wait("hmctl status n3 | grep 'version 2'");
    assert_eq!(host.leading_unit(), steady);

    host.reboot();
    let (leader, term) = host.leading_unit();
    assert!(term > steady.1);
    host.sh("hmctl history").printed("crash").printed("silence").printed("orderly stop");
    host.wait(&format!("grep -qx {term} /var/lib/{leader}-job/state"));
    host.sh("systemctl stop hmnode hmnode-2 hmnode-3");
    host.sh(&format!("journalctl -b -u {leader}")).printed("stopped in order");
    host.sh("! pgrep -f 'hm-watchdog|sleep 0.05 *$' | grep -vx $$ && ! ip addr show lo | grep 192.0.2.100");

    // Another cluster finds the old one's state in its folders.
    host.deploy_units(&format!("--force {flags}")).complained("a new cluster");
    assert_eq!(host.leading_unit().1, 1);
}

#[test]
fn another_unit_runs_once_even_when_systemd_kills_the_whole_node() {
    let host = Platform::systemd();
    host.sh(r"printf '[Service]\nExecStart=sleep infinity\n' >/etc/systemd/system/web@.service");
    let recipe = doc_block("deploy.md", "systemctl stop");
    let (_, flags) = recipe.split_once("--hosts hosts").unwrap();
    let flags = flags.replace("'systemctl stop web'", "'systemctl stop web@$HM_NODE'");
    let flags = flags.replace(
        "-- systemctl start --wait web",
        "-- sh -c 'exec systemctl start --wait web@$HM_NODE'",
    );
    host.deploy_units(&format!("--lease 2s {flags}")).complained("run as root");
    let only = |unit: &str| {
        let node = if unit == "hmnode" { "n1".into() } else { unit.replace("hmnode-", "n") };
        host.wait(&format!("[ \"$(systemctl list-units --state=active --no-legend --plain 'web@*' | cut -d' ' -f1)\" = web@{node}.service ]"));
        node
    };
    let (first, term) = host.leading_unit();
    only(&first);
    // Nothing starts it again, so only the unit's own last line can stop the service.
    host.sh(&format!(
        "mv /etc/hmnode/cluster.key /root/kept; systemctl kill --signal=KILL {first}"
    ));
    host.wait("! systemctl is-active web@n3");
    host.sh(&format!("mv /root/kept /etc/hmnode/cluster.key; systemctl restart {first}"));
    host.wait(&format!("[ $(hmctl leader --json | grep -oP 'term.:\\K\\d+') -gt {term} ]"));

    let node = only(&host.leading_unit().0);
    host.sh(&format!("systemctl kill --signal=KILL web@{node}"));
    host.wait("hmctl history | grep 'failed duty'");
    assert_ne!(only(&host.leading_unit().0), node);
}

#[test]
fn a_job_has_its_own_user_and_folder() {
    let host = Platform::systemd();
    host.sh("echo app:x:1500:1500::/home/app:/bin/sh >>/etc/passwd; install -d -o app /home/app");
    let job = "echo $(id -un) $PWD $HOME >$HOME/said; cat /etc/hmnode/cluster.key 2>denied; exec sleep 1d";
    host.deploy_units(&format!("--lease 2s --user app --work-dir /srv/app -- sh -c '{job}'"));
    host.wait(
        "grep -x 'app /srv/app /home/app' /home/app/said; grep 'Permission denied' /srv/app/denied",
    );
}
