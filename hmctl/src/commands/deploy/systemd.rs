//! `hmctl deploy systemd`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anstream::{eprintln, println};
use anyhow::Result;
use hm_proto::topology::NodeEntry;

use super::output::Output;
use super::plan::Plan;
use super::{quote, stop_seconds};
use crate::commands::generate::{self, Hosts};
use crate::duties::Duties;
use crate::failure::refuse;
use crate::folder::Folder;
use crate::view::{plural, warn};

/// A daemon that has not answered for this long is killed, and started again.
const FROZEN_SECONDS: u32 = 10;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Where hmnode is on the hosts
    #[arg(long, value_name = "PATH", default_value = "/usr/local/bin/hmnode")]
    #[arg(value_parser = parse_program)]
    program: String,

    /// Serve HTTP on this IP:PORT of each host; a host's second node takes the next port
    #[arg(long, value_name = "ADDR", value_parser = hm_cli::flags::ip_and_port)]
    http: Option<SocketAddr>,

    #[command(flatten)]
    duties: Duties,

    #[command(flatten, next_help_heading = "For a new topology")]
    generate: generate::Args,
}

fn parse_program(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._+-".contains(c);
    let is_valid = text.starts_with('/') && text.chars().all(is_plain);
    is_valid.then(|| text.to_owned()).ok_or("give an absolute path of letters, digits and /._+-")
}

pub fn run(folder: &Folder, args: &Args) -> Result<()> {
    args.duties.validate()?;
    if let Some(folder) = &args.duties.flags.work_dir
        && (!folder.starts_with('/') || is_sandboxed(&args.duties))
    {
        refuse!("give --work-dir an absolute path, and a --user who may write there");
    }
    let plan = Plan::new(folder, &args.generate, Hosts::Listed)?;
    plan.refuse_if_compose()?;
    if plan.is_new && args.generate.hosts.is_none() && !args.generate.same_cluster {
        refuse!("the units need hosts; add --hosts FILE, with one host[:port] a line");
    }
    let (root, mut hosts, mut units) = (folder.0.join("systemd"), BTreeMap::new(), Vec::new());
    for node in &plan.cluster.topology.nodes {
        let earlier: u16 = *hosts.entry(&node.address.host).and_modify(|n| *n += 1).or_default();
        let unit = if earlier == 0 { "hmnode".into() } else { format!("hmnode-{}", earlier + 1) };
        let http = args.http.map(|first| http_address(first, earlier, &plan, node)).transpose()?;
        let path = root.join(&node.address.host).join(format!("{unit}.service"));
        units.push(Output::public(path, render(node, &unit, http, args)));
    }
    let old = units.iter().find(|unit| unit.path.exists()).unwrap_or(&units[0]);
    super::check_dropped(&old.path, &args.duties, None, args.generate.same_cluster)?;
    let replaces = plan.replaces_cluster();
    plan.write(&units, "a drop-in on the host (`systemctl edit hmnode`)")?;
    if replaces {
        warn(
            "this is a new cluster, whose terms begin again; stop every unit of the old one first",
        );
    }
    if args.duties.flags.has_hooks() && args.duties.flags.user.is_none() {
        eprintln!("The hooks run as root, and so do any job and check; --user names another user");
    }
    warn_of_stale_units(&root, &units);
    let (units, hosts) = (plural(units.len(), "unit"), plural(hosts.len(), "host"));
    println!("Wrote {units} for {hosts}, in {}", root.join("HOST").display());
    println!(
        "On each host, put its units in /etc/systemd/system, topology.toml and cluster.key in \
         /etc/hmnode,\nand hmnode at {}; then `systemctl enable --now` the units",
        args.program
    );
    Ok(())
}

/// Installed beside the new ones, a unit of an earlier topology could run a second copy of a node.
fn warn_of_stale_units(root: &Path, units: &[Output]) {
    let current: BTreeSet<&PathBuf> = units.iter().map(|unit| &unit.path).collect();
    let list = |folder: PathBuf| {
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|e| e.path())
    };
    for stale in list(root.into()).flat_map(list).filter(|path| !current.contains(path)) {
        warn(format!(
            "{} is no longer in the topology; stop it on its host, and delete it",
            stale.display()
        ));
    }
}

/// Where a node serves HTTP, if its host has `earlier` nodes before it.
fn http_address(
    first: SocketAddr,
    earlier: u16,
    plan: &Plan,
    node: &NodeEntry,
) -> Result<SocketAddr> {
    let host = &node.address.host;
    let is_free = |&port: &u16| {
        let mut addresses = plan.cluster.topology.nodes.iter().map(|other| &other.address);
        !addresses.any(|address| address.port == port && address.host == *host)
    };
    match first.port().checked_add(earlier).filter(is_free) {
        Some(port) => Ok(SocketAddr::new(first.ip(), port)),
        None => {
            refuse!("HTTP on {host} would run past 65535 or into a node's port; change --http")
        }
    }
}

fn is_sandboxed(duties: &Duties) -> bool {
    !duties.flags.has_hooks() && duties.flags.user.is_none()
}

fn render(node: &NodeEntry, unit: &str, http: Option<SocketAddr>, args: &Args) -> String {
    let own = [format!("--node={}", node.name)].into_iter();
    let words = own.chain(http.map(|http| format!("--http={http}"))).chain(args.duties.arguments());
    let words = words.map(|word| quote::systemd(&word)).collect::<Vec<_>>().join(" ");
    let (address, program, stop) = (&node.address, &args.program, stop_seconds(&args.duties));
    let user = match is_sandboxed(&args.duties) {
        true => sandbox(unit, &args.duties),
        false => "# Hooks manage the machine, and only root can change user.\nUser=root\n".into(),
    };
    format!(
        r#"# Put your own settings in a drop-in: systemctl edit {unit}
[Unit]
Description=hmnode leader election at {address}
Documentation=man:hmnode(1)
Wants=network-online.target
# So that at a shutdown the release hook can still reach Docker.
After=network-online.target docker.service
StartLimitIntervalSec=0

[Service]
# Ready means that the node listens. It needs no leader, so hosts may start in any order.
Type=notify
ExecStart={program} {words}
Environment=HM_TOPOLOGY=/etc/hmnode/topology.toml HM_STATE_DIR=%S/{unit} HM_REUSE_STATE_DIR=true
Environment=HM_WORK_DIR=%S/{unit}-job
StateDirectory={unit}
StateDirectoryMode=0700

# Status 2 is a bad file, which no restart mends.
Restart=always
RestartSec=1
RestartPreventExitStatus=2
WatchdogSec={FROZEN_SECONDS}
WatchdogSignal=SIGKILL
# A job that runs out of memory ends its term, and its node votes on.
OOMPolicy=continue

# Only the daemon is signalled. It stops the job while it still renews the lease, and if it dies its
# watchdog cleans up and hands over. If both are killed, the last line finishes the clean-up.
KillMode=process
TimeoutStopSec={stop}
ExecStopPost=-{program} --clean-up {words}

{user}ExecReload=/bin/sh -c "kill -HUP $$MAINPID"

[Install]
WantedBy=multi-user.target
"#
    )
}

fn sandbox(unit: &str, duties: &Duties) -> String {
    let (capabilities, packets) = match duties.flags.vip.is_empty() {
        true => ("CAP_NET_BIND_SERVICE", ""),
        false => ("CAP_NET_BIND_SERVICE CAP_NET_ADMIN CAP_NET_RAW", " AF_PACKET"),
    };
    // Unlike a credential, this copy can be renewed.
    let copy_key = format!(
        r#"+/bin/sh -c "install -m 400 -o $$(stat -c %%u %t/{unit}) /etc/hmnode/cluster.key %t/{unit}""#
    );
    format!(
        r#"# The job shares this sandbox: it can write only to its own folder and a private /tmp.
DynamicUser=yes
StateDirectory={unit}-job
Environment=HOME=%S/{unit}-job
CapabilityBoundingSet={capabilities}
AmbientCapabilities={capabilities}
LockPersonality=yes
NoNewPrivileges=yes
PrivateDevices=yes
ProtectClock=yes
ProtectControlGroups=yes
ProtectHome=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
RestrictAddressFamilies=AF_INET AF_INET6 AF_NETLINK AF_UNIX{packets}
RestrictNamespaces=yes
RestrictRealtime=yes
SystemCallArchitectures=native
SystemCallErrorNumber=EPERM
SystemCallFilter=@system-service
UMask=0077

# The node gets a copy of the key at each start and reload.
RuntimeDirectory={unit}
RuntimeDirectoryMode=0700
Environment=HM_KEY_FILE=%t/{unit}/cluster.key
ExecStartPre={copy_key}
ExecReload={copy_key}
"#
    )
}
