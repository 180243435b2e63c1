#!/usr/bin/env bash
# root-image.sh systemd|kubernetes: makes a Debian system for that, as the image hm-test-NAME. Nothing is pulled.
set -euo pipefail

packages=procps,curl,iproute2,libgcc-s1
case $1 in
  systemd) packages+=,systemd,dbus ;;
  kubernetes) packages+=,containerd,runc,containernetworking-plugins,etcd-server,iptables,openssl,mount ;;
esac
unshare --mount mmdebstrap --quiet --mode=root --variant=essential --include=$packages \
  --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
  bookworm - /etc/apt/sources.list.d/debian.sources | docker import - "hm-test-$1"
