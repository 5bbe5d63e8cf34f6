#!/bin/sh
# nginx as a daemon with two workers, under wrk, before and after a reload has replaced them.
set -eu
here=$(dirname "$0")
mkdir /tmp/site
seq 5000 >/tmp/site/index.html
trap 'cat /tmp/error.log >&2' EXIT

nginx() { /opt/nginx/usr/sbin/nginx -e /tmp/error.log -c "$here/nginx.conf" "$@"; }
workers() { pgrep --uid nobody --full 'nginx: worker process' || true; }

load() {
    served=0
    while [ $served -lt 500 ]; do
        wrk --threads 2 --connections 8 --duration 2s --script "$here/nginx.lua" \
            http://127.0.0.1:80/ >/tmp/wrk.log
        cat /tmp/wrk.log >&2
        [ "$(awk '/^replies/ { print $3 }' /tmp/wrk.log)" = 0 ]
        served=$((served + $(awk '/^replies/ { print $2 }' /tmp/wrk.log)))
    done
    echo "every reply is right"
}

nginx
until [ "$(workers | wc -l)" = 2 ]; do sleep 0.1; done
load
workers >/tmp/old-workers
nginx -s reload
until [ "$(workers | wc -l)" = 2 ] && ! workers | grep -q -x -F -f /tmp/old-workers; do sleep 0.1; done
load
nginx -s quit
while [ -e /tmp/nginx.pid ]; do sleep 0.1; done
echo "$(workers | wc -l) workers are left"
grep -c -E '\[(warn|error|crit|alert|emerg)\]' /tmp/error.log || true
