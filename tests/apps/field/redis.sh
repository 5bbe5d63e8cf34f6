#!/bin/sh
# Prints rdb_last_cow_size for a save during which nothing is written, and for one during which
# every value is. The values take 32 MiB.
set -eu
PATH=/opt:$PATH
cd /tmp
trap 'cat server.log >&2' EXIT

field() { redis-cli info persistence | tr -d '\r' | sed -n "s/^$1://p"; }

finish_save() {
    until [ "$(field rdb_bgsave_in_progress)" = 0 ]; do sleep 0.1; done
    [ "$(field rdb_last_bgsave_status)" = ok ]
}

# Stops a saving child before it has finished, which is when it measures what it holds alone.
hold_a_save() {
    while :; do
        rm -f dump.rdb
        redis-cli bgsave >&2
        pkill -STOP --parent $server || true
        while pgrep --parent $server --runstates R,S,D >&2; do sleep 0.1; done
        [ -e dump.rdb ] || return 0
        pkill -CONT --parent $server || true
        finish_save
    done
}

redis-server --enable-debug-command yes --save '' >server.log &
server=$!
until redis-cli ping >/dev/null 2>&1; do sleep 0.1; done
redis-cli debug populate 32768 key 1000 >&2

redis-cli bgsave >&2
finish_save
field rdb_last_cow_size

redis-cli config set rdb-key-save-delay 20 >&2
hold_a_save
redis-cli eval "for i = 0, 32767 do redis.call('setrange', 'key:' .. i, 0, 'VALUE') end" 0 >&2
pkill -CONT --parent $server
finish_save
field rdb_last_cow_size

redis-cli getrange key:12345 0 10
redis-cli debug reload nosave >&2
redis-cli getrange key:12345 0 10
redis-cli shutdown nosave
wait $server
