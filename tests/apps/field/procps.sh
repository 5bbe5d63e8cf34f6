#!/bin/sh
# Prints what the usual tools say of the machine, and of a dd that holds a buffer of 32 MiB.
set -eu
cd /tmp
mkfifo never-read
exec 3<>never-read
dd if=/dev/zero of=never-read bs=32M count=1 &
holder=$!
# It writes only once it has filled its buffer.
head -c 1 <&3 >/dev/null
until grep -q '^State:.S' /proc/$holder/status; do sleep 0.1; done

section() {
    echo "==> $1"
    "$@"
}
echo $holder
section ps aux
section top -b -n 1 -w 200
section vmstat
section pmap -x $holder
section lscpu
section time -v -o /dev/stdout dd if=/dev/zero of=/dev/null bs=32M count=1 status=none
kill $holder
