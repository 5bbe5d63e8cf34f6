-- pgbench's own "simple-update" transaction.
\set aid random(1, 100000)
\set delta random(-5000, 5000)
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;
SELECT abalance FROM pgbench_accounts WHERE aid = :aid;
INSERT INTO pgbench_history (tid, bid, aid, delta, mtime) VALUES (1, 1, :aid, :delta, CURRENT_TIMESTAMP);
END;

-- After its last one, a client says so with an empty file, and keeps its connection to be measured.
\set left :left - 1
\if :left = 0
COPY (SELECT) TO '/tmp/postgresql/finished/:client_id';
\sleep 100000 s
\endif
