#!/usr/bin/env bash
# kubernetes.sh NAME: starts a Kubernetes of one worker, inside a container that has no network and its own
# cgroups. /d/images.tar has the images NAME:pause and NAME:job.
set -euo pipefail

mkdir -p /k /var/log/k /etc/cni/net.d /root/.kube
cd /k
start() { "${@:2}" >"/var/log/k/$1.log" 2>&1 </dev/null & }
await() {
  for _ in $(seq 600); do
    if "$@" >/dev/null 2>&1; then return; fi
    sleep 0.2
  done
  echo "error: timed out waiting for: $*" >&2
  exit 1
}

# Only the container's own cgroups and its own network's settings become writable.
for hierarchy in /sys/fs/cgroup/*/; do mount -o remount,bind,rw "$hierarchy"; done
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,rw /proc/sys/net
# The kubelet would set these for the whole machine, so it is shown plain files that have its values.
for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1 vm/panic_on_oom=0 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp -p /run)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount --make-rshared /
ln -s /dev/null /dev/kmsg

ip link add cni0 up type bridge
ip addr add 10.244.0.1/24 dev cni0
ip route add 10.96.0.0/24 dev cni0
sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
cat >/etc/cni/net.d/10.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
 "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "10.96.0.0/24"}]}}]}
END
cat >containerd.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$1:pause"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d"}
END
start containerd containerd --config containerd.toml
start etcd etcd --data-dir /run/etcd

new_key=(openssl req -x509 -newkey rsa:2048 -nodes)
"${new_key[@]}" -keyout ca.key -out ca.crt -subj /CN=ca 2>/dev/null
"${new_key[@]}" -keyout key -out crt -subj /CN=api -CA ca.crt -CAkey ca.key \
  -addext basicConstraints=CA:false -addext subjectAltName=IP:127.0.0.1,IP:10.96.0.1,DNS:kubernetes.default.svc 2>/dev/null
token=$(openssl rand -hex 16)
echo "$token,admin,1,system:masters" >tokens
cat >/root/.kube/config <<END
{"apiVersion": "v1", "kind": "Config", "current-context": "c",
 "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}], "users": [{"name": "u", "user": {"token": "$token"}}],
 "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:6443", "certificate-authority": "/k/ca.crt"}}]}
END
config=--kubeconfig=/root/.kube/config
start api kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=10.244.0.1 \
  --tls-cert-file=crt --tls-private-key-file=key --token-auth-file=tokens --authorization-mode=RBAC \
  --service-cluster-ip-range=10.96.0.0/24 --kubelet-preferred-address-types=InternalIP \
  --service-account-key-file=crt --service-account-signing-key-file=key --service-account-issuer=local
await ctr version
ctr --namespace k8s.io images import /d/images.tar >/dev/null
await kubectl get --raw /readyz
start controllers kube-controller-manager $config --leader-elect=false --secure-port=0 \
  --service-account-private-key-file=key --root-ca-file=ca.crt
start scheduler kube-scheduler $config --leader-elect=false --secure-port=0

cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failSwapOn: false
address: 10.244.0.1
healthzPort: 0
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [10.244.0.1]
clusterDomain: cluster.local
resolvConf: ""
evictionHard: {memory.available: 10Mi}
imageGCHighThresholdPercent: 100
syncFrequency: 5s
END
start kubelet kubelet $config --config=kubelet.yaml --hostname-override=node --node-ip=10.244.0.1
start proxy kube-proxy $config --hostname-override=node --cluster-cidr=10.244.0.0/24 --conntrack-max-per-core=0 \
  --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
# As kubeadm has it, but that nothing is forwarded.
cat >Corefile <<END
.:53 {
  bind 10.244.0.1
  kubernetes cluster.local in-addr.arpa {
    kubeconfig /root/.kube/config c
    pods insecure
    ttl 30
  }
}
END
start dns coredns -conf Corefile

for volume in $(seq 12); do
  mkdir "/var/lib/pv/$volume"
  cat <<END
---
{"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "pv$volume"},
 "spec": {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/var/lib/pv/$volume"},
  "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}]}}}}
END
done | kubectl apply --filename - >/dev/null
await kubectl wait --for=condition=Ready node/node
await kubectl get serviceaccount default
kubectl label namespace default pod-security.kubernetes.io/enforce=restricted
