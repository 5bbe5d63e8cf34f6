-- Reads every account into the buffer pool, as on a server that has run for a while.
CREATE EXTENSION pg_prewarm;
SELECT pg_prewarm('pgbench_accounts'), pg_prewarm('pgbench_accounts_pkey');
CHECKPOINT;
