//! The generated files, before the programs that read them.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::process::{Command, Stdio};

use hm_tests::{Child, Cluster, Ran, program, run, wait_for, wait_until};
use serde_json::{Value, json};

/// Text that one reader or another would like to expand, split or parse.
pub const ODD_NAME: &str = r#"a"b' $HOME %h <i>: #é\"#;
pub const ODD_WORDS: [&str; 6] =
    ["${HOME} $(HM_HTTP) $$ %n", ";", "", "two\nlines\\", "*x: [\"'&", "\u{85}\u{2028}"];

pub fn rename(cluster: &Cluster, name: &str) {
    cluster.edit(&format!("\"{name}\""), &json!(ODD_NAME).to_string());
}

fn tool(cluster: &Cluster, words: &str) -> Command {
    let mut words = words.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.current_dir(cluster.dir()).args(words);
    command
}

fn read(cluster: &Cluster, file: &str) -> String {
    fs::read_to_string(cluster.path(file)).unwrap()
}

/// A folder whose nodes are elsewhere. It loses its topology first, so that the report of a
/// failed test dials none of them.
struct Remote(Cluster);

impl std::ops::Deref for Remote {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        _ = fs::remove_file(self.path("topology.toml"));
    }
}

fn with_hosts() -> Remote {
    let cluster = Remote(Cluster::empty());
    let hosts = "a.invalid\na.invalid:7401\nb.invalid\nc.invalid\nd.invalid\ne.invalid\n";
    fs::write(cluster.path("hosts"), hosts).unwrap();
    cluster
}

#[test]
fn systemd_accepts_the_units_and_reads_words_as_text() {
    let cluster = with_hosts();
    cluster.ok("generate --hosts hosts");
    rename(&cluster, "n1");
    let mut deploy = cluster.command("deploy systemd --http 127.0.0.1:8400 --program");
    run(deploy.arg(program("hmnode")).args(["--", "echo"]).args(ODD_WORDS))
        .succeeded()
        .printed("6 units for 5 hosts");
    let verify = |unit: &str| tool(&cluster, &format!("systemd-analyze verify --man=no {unit}"));
    for unit in ["a.invalid/hmnode", "a.invalid/hmnode-2", "b.invalid/hmnode"] {
        let ran = run(&mut verify(&format!("systemd/{unit}.service"))).succeeded();
        assert_eq!(ran.stdout + &ran.stderr, "");
    }
    // The dump quotes as a shell would. Only at the start does systemd make one $ of two.
    let dump = run(verify("systemd/a.invalid/hmnode.service").env("SYSTEMD_LOG_LEVEL", "debug"));
    dump.printed(r#""--node=a\"b' \$\$HOME %h <i>: #é\\" --http=127.0.0.1:8400 -- echo"#)
        .printed(r#""\$\${HOME} \$\$(HM_HTTP) \$\$\$\$ %n" ";" "" "two\nlines\\""#);
    for words in ["kill-leader", "down", "up", "start n2", "kill n2"] {
        cluster.hmctl(words).exited(2);
    }
}

#[test]
fn a_node_says_when_it_is_ready_and_answers_a_probe() {
    let cluster = Cluster::generate("--size 1");
    let probe = || run(cluster.hmnode("n1").env_remove("HM_STATE_DIR").arg("--probe"));
    probe().exited(1).complained("n1 does not answer");
    let manager = UnixDatagram::bind(cluster.path("notify")).unwrap();
    manager.set_nonblocking(true).unwrap();
    let mut node = cluster.hmnode("n1");
    let _node =
        Child::spawn(node.env("NOTIFY_SOCKET", cluster.path("notify")).stderr(Stdio::null()));
    let mut message = [0; 64];
    let length = wait_for("the notification", || manager.recv(&mut message).ok());
    assert_eq!(&message[..length], b"READY=1\n");
    probe().succeeded().printed("n1 answers: leader none");
}

#[test]
fn edits_state_and_the_key_are_kept_safe() {
    for (target, file) in [
        ("compose", "compose.yaml"),
        ("kubernetes", "kubernetes/statefulset.yaml"),
        ("systemd --hosts hosts", "systemd/b.invalid/hmnode.service"),
    ] {
        let (cluster, deploy) = (with_hosts(), format!("deploy {target}"));
        cluster.ok(&deploy);
        let key = read(&cluster, "cluster.key");
        cluster.ok(&format!("{deploy} -- true"));
        let edited = read(&cluster, file) + "# mine\n";
        fs::write(cluster.path(file), &edited).unwrap();
        for flags in ["", "--force"] {
            cluster.hmctl(&format!("{deploy} {flags}")).exited(2).complained("has been edited");
        }
        assert_eq!((read(&cluster, file), read(&cluster, "cluster.key")), (edited, key));
        run(&mut tool(&cluster, "git init --quiet")).succeeded();
        run(&mut tool(&cluster, "git add .")).succeeded();
        run(&mut tool(&cluster, "git grep --cached hmkey1")).exited(1);
    }

    let local = Cluster::start("--size 1");
    for target in ["compose", "kubernetes"] {
        local.hmctl(&format!("deploy {target}")).exited(2).complained("local cluster's state");
    }
    let moved = Cluster::generate("--size 1");
    moved.edit("format = 2", "format = 2 # mine");
    moved.ok("deploy compose").complained("topology.toml.old1");
    assert!(read(&moved, "topology.toml.old1").contains("# mine"));
    let mode = |file| fs::metadata(moved.path(file)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("cluster.key"), mode("secrets")), (0o600, 0o700));
    fs::copy(with_hosts().path("hosts"), moved.path("hosts")).unwrap();
    for (words, remedy) in [
        ("deploy compose --size 2", "another mesh"),
        ("deploy compose --size 2 --force --same-cluster", "`hmctl add` or `remove`"),
        ("deploy compose --http-base-port 65535", "another --http-base-port"),
        ("deploy kubernetes", "another --dir"),
        ("--dir new deploy kubernetes --hosts hosts", "drop --hosts"),
        ("deploy kubernetes --name A_b", "lower-case"),
        ("generate --force", "deploy compose --force"),
        ("--dir new deploy systemd", "--hosts FILE"),
    ] {
        moved.hmctl(words).exited(2).complained(remedy);
    }
}

/// etcd and kube-apiserver on loopback. Nothing runs pods.
struct ApiServer<'a> {
    cluster: &'a Cluster,
    _processes: [Child; 2],
}

impl<'a> ApiServer<'a> {
    fn start(cluster: &'a Cluster) -> Self {
        let [store, peers, port] = [0, 1, 2].map(|nth| cluster.ports.spare(nth));
        let (store, peers) =
            (format!("http://127.0.0.1:{store}"), format!("http://127.0.0.1:{peers}"));
        run(&mut tool(cluster, "openssl genrsa -out accounts.pem 2048")).succeeded();
        fs::write(cluster.path("tokens"), "test,test,test,system:masters\n").unwrap();
        let etcd = format!(
            "etcd --data-dir etcd --listen-client-urls {store} --advertise-client-urls {store} \
             --listen-peer-urls {peers}"
        );
        let api = format!(
            "kube-apiserver --etcd-servers {store} --bind-address 127.0.0.1 --secure-port {port} \
             --advertise-address 127.0.0.1 --endpoint-reconciler-type none --cert-dir certs \
             --token-auth-file tokens --service-cluster-ip-range 10.0.0.0/24 \
             --service-account-issuer test --service-account-key-file accounts.pem \
             --service-account-signing-key-file accounts.pem"
        );
        let log = File::create(cluster.path("servers.log")).unwrap();
        let spawn =
            |words: String| Child::spawn(tool(cluster, &words).stderr(log.try_clone().unwrap()));
        let server = Self { cluster, _processes: [etcd, api].map(spawn) };
        wait_until("kube-apiserver", || server.kubectl("get --raw /readyz").code == Some(0));
        server
    }

    fn kubectl(&self, words: &str) -> Ran {
        let kubectl = format!(
            "kubectl --kubeconfig /dev/null --cache-dir cache --server https://127.0.0.1:{} --token test \
             --certificate-authority certs/apiserver.crt --warnings-as-errors --namespace no {words}",
            self.cluster.ports.spare(2)
        );
        run(&mut tool(self.cluster, &kubectl))
    }

    fn get(&self, what: &str) -> Value {
        self.kubectl(&format!("get {what} -o json")).succeeded().json()
    }
}

#[test]
fn a_real_api_server_accepts_the_manifests() {
    let cluster = Remote(Cluster::generate(""));
    rename(&cluster, "n54");
    let deploy = "deploy kubernetes --namespace no --image my-job:1 --job-port 5000 --";
    run(cluster.command(deploy).args(ODD_WORDS)).succeeded();
    let server = ApiServer::start(&cluster);
    server.kubectl("create namespace no").succeeded();
    server.kubectl("label namespace no pod-security.kubernetes.io/warn=restricted").succeeded();
    for _ in 0..2 {
        let applied = server.kubectl("apply -f kubernetes").succeeded();
        assert_eq!(applied.stdout.lines().count(), 5, "{applied:?}");
    }
    let topology = server.get("configmap hmnode")["data"]["topology.toml"].take();
    assert_eq!(topology, read(&cluster, "topology.toml"));
    let set = server.get("statefulset hmnode")["spec"].take();
    let (pod, labels) = (&set["template"]["spec"], &set["template"]["metadata"]["labels"]);
    assert_eq!(set["replicas"], 54);
    assert_eq!(&server.get("service hmnode-leader")["spec"]["selector"], labels);
    let container = &pod["containers"][0];
    assert_eq!(container["readinessProbe"]["httpGet"]["path"], "/leader");
    assert_eq!(container["args"].as_array().unwrap()[1..], ODD_WORDS.map(|w| w.replace('$', "$$")));

    // A pod is checked more strictly than its template, which lacks the claimed volume.
    let mut spec = pod.clone();
    let claim = json!({ "name": "state", "persistentVolumeClaim": { "claimName": "state" } });
    spec["volumes"].as_array_mut().unwrap().push(claim);
    let last =
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "p" }, "spec": spec });
    fs::write(cluster.path("pod.json"), last.to_string()).unwrap();
    server.kubectl("create serviceaccount default").succeeded();
    server.kubectl("create -f pod.json").succeeded();

    // The last pod's own variable makes it the last node.
    let host = container["env"][1]["value"].as_str().unwrap().replace("$(POD_NAME)", "hmnode-53");
    let hmnode = |host: &str| {
        let mut hmnode = Command::new(program("hmnode"));
        hmnode.current_dir(cluster.dir()).env("HM_NODE_AT", host);
        hmnode.args(["--topology=topology.toml", "--state-dir=state"]);
        hmnode.arg(format!("--listen=127.0.0.1:{}", cluster.ports.base));
        hmnode
    };
    run(hmnode(&host).arg("--probe")).exited(1).complained(&format!("{ODD_NAME} does not answer"));
    run(&mut hmnode("hmnode-54")).exited(2).complained("0 nodes are at");
}
