#!/bin/sh
# A new cluster in its default configuration: pgbench, a parallel query, and recovery from a crash.
set -eu
PATH=$(echo /opt/postgresql/usr/lib/postgresql/*/bin):$PATH
export PGDATA=/tmp/cluster PGHOST=/tmp PGDATABASE=postgres
cd /tmp
trap 'cat server.log >&2' EXIT

ask() { psql --no-psqlrc --tuples-only --no-align --quiet --command "$1"; }
start() { pg_ctl start --timeout 3600 --options '-k /tmp' --log server.log >&2; }

# Each transaction adds one amount to an account, a teller and a branch, and records it.
audit() {
    ask "select count(*), sum(delta) = (select sum(abalance) from pgbench_accounts)
                      and sum(delta) = (select sum(tbalance) from pgbench_tellers)
                      and sum(delta) = (select sum(bbalance) from pgbench_branches)
         from pgbench_history"
}

initdb >&2
start
pgbench --initialize --quiet >&2
pgbench --client 4 --jobs 2 --transactions 50 | grep 'actually processed'
audit

# Workers exchange rows through a segment of POSIX shared memory. This client comes by TCP.
parallel="set parallel_setup_cost = 0; set min_parallel_table_scan_size = 0;"
query="select sum(aid) from pgbench_accounts where filler is not null"
ask "$parallel explain analyze $query" | grep -o 'Workers Launched: .*'
(PGHOST=127.0.0.1 && ask "$parallel $query")

pg_ctl stop --timeout 3600 --mode immediate >&2
start
grep -o 'automatic recovery in progress' server.log
audit
pg_ctl stop --timeout 3600 >&2
grep -c -E 'WARNING|ERROR|PANIC' server.log || true
