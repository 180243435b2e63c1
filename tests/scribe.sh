#!/usr/bin/env bash
# The job that judges overlap, and the worst-behaved one that a user could write. A grandchild in a
# session of its own, deaf to SIGTERM, appends the term to the file $1 every two milliseconds. If
# two copies ever run at once, a lower term lands after a higher one.
case ${2:-job} in
  job) bash "$0" "$1" child & wait ;;
  child) setsid bash "$0" "$1" grandchild & wait ;;
  grandchild)
    trap '' TERM HUP INT
    exec 9<> <(:)
    while [[ -d ${1%/*} ]]; do
      echo "$HM_TERM" >>"$1"
      read -r -t 0.002 -u 9
    done
    ;;
esac
