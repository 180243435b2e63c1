//! The generated manifests, unedited, on a real Kubernetes.

use hm_tests::platforms::Platform;
use serde_json::Value;

use crate::deploy::ODD_WORDS;

const HMCTL: &str = "kubectl exec hmnode-0 -- hmctl";
const ROLLED_OUT: &str = "kubectl rollout status --timeout 240s statefulset/hmnode";

fn apply(kube: &Platform, flags: &str) {
    let job = r#"echo $HM_NODE $HM_TERM >/tmp/index.html; printf "<%s>" "$@" >/tmp/words; exec httpd -f -p 5000 -h /tmp"#;
    let words = ODD_WORDS.map(|word| format!("'{}'", word.replace('\'', r"'\''"))).join(" ");
    kube.sh(&format!(
        "hmctl deploy kubernetes {flags} --image {}:job --job-port 5000 -- sh -c '{job}' sh {words}
         kubectl apply -f .hm/kubernetes; {ROLLED_OUT}",
        kube.name
    ));
}

/// Waits until there are `count` pods and members, all ready, and the Service has the leader alone.
#[track_caller]
fn leader(kube: &Platform, count: usize) -> (Value, Value) {
    kube.wait(&format!(
        "[ \"$(kubectl get pods --no-headers | grep -c ' 2/2 *Running *0 ')\" = {count} ]
                        [ $(kubectl get pods --no-headers | wc -l) = {count} ]"
    ));
    let mut status = kube.steady(HMCTL, count);
    let answer = format!("{} {}", status["leader"].as_str().unwrap(), status["term"]);
    kube.wait(&format!(
        "ip=$(kubectl get service hmnode-leader -o jsonpath={{.spec.clusterIP}})
         for _ in $(seq 20); do [ \"$(curl -fsm 2 $ip:5000)\" = '{answer}' ]; curl -fsm 2 $ip:8400/leader; done"
    ));
    (status["leader"].take(), status["term"].take())
}

#[test]
fn pods_are_ready_roll_keep_their_majority_and_are_resized_under_one_leader() {
    let kube = Platform::kubernetes();
    apply(&kube, "--nodes 3");
    leader(&kube, 3);
    kube.sh(
        "curl -fs $(kubectl get service hmnode-leader -o jsonpath={.spec.clusterIP}):5000/words",
    )
    .printed(&format!("<{}>", ODD_WORDS.join("><")));
    let changes = || kube.sh(&format!("{HMCTL} history --json")).json().as_array().unwrap().len();
    let before = changes();
    kube.sh(&format!("kubectl rollout restart statefulset/hmnode; {ROLLED_OUT}"));
    let rolled = leader(&kube, 3);
    assert!(
        (1..=2).contains(&(changes() - before)),
        "{}",
        kube.sh(&format!("{HMCTL} history")).stdout
    );

    kube.wait("[ $(kubectl get pdb hmnode -o jsonpath={.status.disruptionsAllowed}) = 1 ]");
    let evict = |pod: &str| {
        let body = format!(
            r#"{{"apiVersion":"policy/v1","kind":"Eviction","metadata":{{"name":"{pod}"}}}}"#
        );
        format!(
            "echo '{body}' | kubectl create --raw /api/v1/namespaces/default/pods/{pod}/eviction -f -"
        )
    };
    kube.try_sh(&format!("{}; {}", evict("hmnode-0"), evict("hmnode-1")))
        .exited(1)
        .complained("disruption budget");
    kube.wait("! kubectl get pod hmnode-0 | grep 2/2.*Running");
    assert_eq!(leader(&kube, 3), rolled);

    // The second takes away most of the members at once, and the third reuses a removed node's volume.
    for count in [7, 3, 4] {
        apply(&kube, &format!("--force --same-cluster --nodes {count}"));
        assert_eq!(leader(&kube, count), rolled, "at {count}");
    }
    apply(&kube, "--force --same-cluster --lease 4s");
    kube.wait(&format!("{HMCTL} status --json | grep 'lease_ms.: 4000'"));
    assert_eq!(leader(&kube, 4), rolled);
}
