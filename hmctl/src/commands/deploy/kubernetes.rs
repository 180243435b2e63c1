//! `hmctl deploy kubernetes`.

use anstream::println;
use anyhow::Result;
use hm_proto::topology::Address;

use super::output::{self, Output};
use super::plan::Plan;
use super::{HTTP_PORT, NODE_PORT, parse_image, quote, stop_seconds, warn_if_bare};
use crate::cluster::Cluster;
use crate::commands::generate::{self, Hosts};
use crate::commands::pod::LEAVE_LIMIT;
use crate::compose::IMAGE;
use crate::duties::Duties;
use crate::failure::refuse;
use crate::folder::{Folder, PRIVATE, PUBLIC, write_file};
use crate::view::{plural, warn};

/// What a ConfigMap holds.
const MAX_TOPOLOGY_BYTES: usize = 1 << 20;
/// A pod's labels add a hash of 11 characters to the StatefulSet's name, and may have 63.
const MAX_NAME: usize = 52;
const MAX_NAMESPACE: usize = 63;
/// A second apart. It does not go by the lease, or a change of that would restart every pod.
const READY_PROBES: u32 = 4;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// The image to run, as the cluster pulls it: hmnode's own, or one that adds your job to it
    #[arg(long, default_value = IMAGE, value_parser = parse_image)]
    image: String,

    /// The name of the StatefulSet, and the start of every other
    #[arg(long, default_value = "hmnode", value_parser = |text: &str| label(text, MAX_NAME))]
    name: String,

    /// The namespace, which must exist
    #[arg(long, default_value = "default", value_parser = |text: &str| label(text, MAX_NAMESPACE))]
    namespace: String,

    /// The Kubernetes cluster's DNS domain
    #[arg(long, value_name = "DOMAIN", default_value = "cluster.local")]
    cluster_domain: String,

    /// A port of the job, for the leader's Service to pass on
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    job_port: Option<u16>,

    #[command(flatten)]
    duties: Duties,

    #[command(flatten, next_help_heading = "For a new topology")]
    generate: generate::Args,
}

fn label(text: &str, limit: usize) -> Result<String, String> {
    let is_valid = text.len() <= limit
        && text.starts_with(|c: char| c.is_ascii_lowercase() || c.is_ascii_digit())
        && !text.ends_with('-')
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    let remedy = || format!("use up to {limit} lower-case letters, digits and inner dashes");
    is_valid.then(|| text.to_owned()).ok_or_else(remedy)
}

impl Args {
    /// The final dot keeps a failed lookup from being tried in other domains.
    fn host_of(&self, pod: &str) -> String {
        let domain = self.cluster_domain.trim_end_matches('.').to_ascii_lowercase();
        format!("{pod}.{}.{}.svc.{domain}.", self.name, self.namespace)
    }

    fn address(&self, index: usize) -> Address {
        Address { host: self.host_of(&format!("{}-{index}", self.name)), port: NODE_PORT }
    }

    fn check(&self) -> Result<()> {
        super::refuse_user(&self.duties)?;
        if !self.duties.flags.vip.is_empty() {
            refuse!(
                "a pod cannot hold an address; drop --vip, and use the Service {}-leader",
                self.name
            );
        }
        if self.name.starts_with(|c: char| c.is_ascii_digit()) {
            refuse!("a Service's name cannot begin with a digit; choose another --name");
        }
        if self.address(0).to_string().parse::<Address>().is_err() {
            refuse!("--cluster-domain is no DNS domain; write it like cluster.local");
        }
        if let Some(port @ (NODE_PORT | HTTP_PORT)) = self.job_port {
            refuse!("port {port} is the node's own; give the job another");
        }
        Ok(())
    }

    fn metadata(&self, suffix: &str) -> String {
        let Self { name, namespace, .. } = self;
        format!("metadata: {{name: \"{name}{suffix}\", namespace: \"{namespace}\"}}")
    }
}

pub fn run(folder: &Folder, args: &Args) -> Result<()> {
    args.duties.validate()?;
    args.check()?;
    let mut plan = Plan::new(folder, &args.generate, Hosts::Pods)?;
    plan.refuse_if_compose()?;
    plan.place_added(|index, node| node.address = args.address(index));
    let nodes = &plan.cluster.topology.nodes;
    let mut wanted: Vec<Address> = (0..nodes.len()).map(|index| args.address(index)).collect();
    wanted.sort();
    if !nodes.iter().all(|node| wanted.binary_search(&node.address).is_ok()) {
        plan.move_nodes(|index, node| {
            (node.address, node.control_address) = (args.address(index), None);
        })?;
    }
    let (cluster, root) = (&plan.cluster, folder.0.join("kubernetes"));
    let outputs = [
        // They are applied in the order of their names, and a pod that is scaled away reads this one.
        Output::public(root.join("configmap.yaml"), topology(cluster, args)?),
        Output::public(root.join("policy.yaml"), policy(cluster, args)),
        Output { path: root.join("secret.yaml"), body: secret(cluster, args), mode: PRIVATE },
        Output::public(root.join("services.yaml"), services(args)),
        Output::public(root.join("statefulset.yaml"), stateful_set(cluster, args)),
    ];
    super::check_dropped(
        &root.join("statefulset.yaml"),
        &args.duties,
        Some(&args.image),
        args.generate.same_cluster,
    )?;
    let replaces = plan.replaces_cluster();
    plan.write(&outputs, "a kustomization of your own")?;
    output::remove_others(&root, &outputs);
    if replaces {
        warn(format!(
            "this is a new cluster, whose terms begin again; if the old one runs, first `kubectl delete \
             statefulset {}`. To change that one instead, use --same-cluster",
            args.name
        ));
    }
    if !root.join(".gitignore").exists() {
        write_file(&root.join(".gitignore"), "/secret.yaml\n", PUBLIC)?;
    }
    if args.image == IMAGE {
        warn(format!("{IMAGE} is never pulled; load it onto every machine, or give an --image"));
    }
    warn_if_bare(&args.image, &args.duties);
    println!(
        "Wrote {}: {} of {}",
        root.display(),
        plural(cluster.topology.nodes.len(), "pod"),
        args.image
    );
    println!("Apply that folder with `kubectl apply -f`");
    Ok(())
}

fn topology(cluster: &Cluster, args: &Args) -> Result<String> {
    let text = cluster.topology.to_string();
    if text.len() > MAX_TOPOLOGY_BYTES {
        refuse!("the topology is larger than the 1 MiB that a ConfigMap holds; use fewer nodes");
    }
    let (metadata, text) = (args.metadata(""), quote::yaml(&text));
    Ok(format!("apiVersion: v1\nkind: ConfigMap\n{metadata}\ndata:\n  topology.toml: {text}\n"))
}

fn secret(cluster: &Cluster, args: &Args) -> String {
    let (metadata, key) = (args.metadata(""), quote::yaml(&cluster.keys.to_text()));
    format!("apiVersion: v1\nkind: Secret\n{metadata}\nstringData:\n  cluster.key: {key}\n")
}

fn labels(args: &Args) -> String {
    format!("{{app.kubernetes.io/name: hmnode, app.kubernetes.io/instance: \"{}\"}}", args.name)
}

fn services(args: &Args) -> String {
    let (mesh, leader, labels) = (args.metadata(""), args.metadata("-leader"), labels(args));
    let job = args.job_port.map(|port| format!("    - {{name: job, port: {port}}}\n"));
    let job = job.unwrap_or_default();
    format!(
        r#"# Gives every pod its name in the topology, ready or not.
apiVersion: v1
kind: Service
{mesh}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {labels}
  ports:
    - {{name: mesh, port: {NODE_PORT}}}
---
# Reaches only the leader: each new one makes its own pod the selector.
apiVersion: v1
kind: Service
{leader}
spec:
  ports:
    - {{name: http, port: {HTTP_PORT}}}
{job}"#
    )
}

fn policy(cluster: &Cluster, args: &Args) -> String {
    let (Args { name, namespace, .. }, metadata, labels) = (args, args.metadata(""), labels(args));
    let majority = cluster.topology.settings.mesh.quorum();
    format!(
        r#"apiVersion: policy/v1
kind: PodDisruptionBudget
{metadata}
spec:
  minAvailable: {majority}
  selector:
    matchLabels: {labels}
---
apiVersion: v1
kind: ServiceAccount
{metadata}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{metadata}
rules:
  - {{apiGroups: [""], resources: [services], resourceNames: ["{name}-leader"], verbs: [get, patch]}}
  - {{apiGroups: [""], resources: [configmaps], resourceNames: ["{name}"], verbs: [get]}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{metadata}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: Role, name: "{name}"}}
subjects: [{{kind: ServiceAccount, name: "{name}", namespace: "{namespace}"}}]
"#
    )
}

fn stateful_set(cluster: &Cluster, args: &Args) -> String {
    let (name, metadata, labels) = (&args.name, args.metadata(""), labels(args));
    let (count, stop) =
        (cluster.topology.nodes.len(), stop_seconds(&args.duties) + LEAVE_LIMIT.as_secs());

    let (image, words) = (quote::yaml(&args.image), quote::words(&args.duties.arguments()));
    let pull = if args.image == IMAGE { "Never" } else { "IfNotPresent" };
    let confined = "{allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}";
    let host = args.host_of("$(POD_NAME)");
    format!(
        r#"apiVersion: apps/v1
kind: StatefulSet
{metadata}
spec:
  serviceName: "{name}"
  replicas: {count} # to change it, deploy again with --force --same-cluster and other --nodes
  # No pod is ready before there is a leader, so an ordered start would wait for ever.
  podManagementPolicy: Parallel
  updateStrategy: {{type: RollingUpdate}}
  selector:
    matchLabels: {labels}
  template:
    metadata:
      labels: {labels}
      annotations: {{kubectl.kubernetes.io/default-container: hmnode}}
    spec:
      serviceAccountName: "{name}"
      enableServiceLinks: false
      terminationGracePeriodSeconds: {stop}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {{type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {labels}
      containers:
        - name: hmnode
          image: {image}
          imagePullPolicy: {pull}
          args: {words}
          env:
            - {{name: POD_NAME, valueFrom: {{fieldRef: {{fieldPath: metadata.name}}}}}}
            - {{name: HM_NODE_AT, value: "{host}"}}
            - {{name: HM_HTTP, value: "[::]:{HTTP_PORT}"}}
            - {{name: HM_REUSE_STATE_DIR, value: "true"}}
            - {{name: HM_WATCH_FILES, value: "true"}}
          ports:
            - {{name: mesh, containerPort: {NODE_PORT}}}
            - {{name: http, containerPort: {HTTP_PORT}}}
          lifecycle:
            preStop: {{exec: {{command: [hmctl, pod, leave, "{name}"]}}}}
          # The leader has time to make a returning pod its successor, before a rollout goes on.
          readinessProbe:
            httpGet: {{path: /ready, port: http}}
            periodSeconds: 1
            timeoutSeconds: 3
            successThreshold: {READY_PROBES}
            failureThreshold: 5
          # Not /ready, which fails on every pod whenever there is no leader.
          livenessProbe:
            httpGet: {{path: /status, port: http}}
            timeoutSeconds: 5
          resources:
            requests: {{cpu: 50m, memory: 32Mi}}
          securityContext: {confined}
          volumeMounts:
            - {{name: files, mountPath: /etc/hmnode, readOnly: true}}
            - {{name: state, mountPath: /var/lib/hmnode}}
            - {{name: tmp, mountPath: /tmp}}
        - name: steer
          image: {image}
          imagePullPolicy: {pull}
          command: [hmctl, pod, steer, "{name}-leader"]
          env:
            - {{name: POD_NAME, valueFrom: {{fieldRef: {{fieldPath: metadata.name}}}}}}
          resources:
            requests: {{cpu: 5m, memory: 16Mi}}
          securityContext: {confined}
      volumes:
        - name: files
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap: {{name: "{name}"}}
              - secret: {{name: "{name}"}}
        - {{name: tmp, emptyDir: {{}}}}
  volumeClaimTemplates:
    - metadata: {{name: state}}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {{storage: 1Gi}}
"#
    )
}
