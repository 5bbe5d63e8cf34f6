-- Prints the transactions, 1 if their amounts add up to the accounts', and how many began each second.
SELECT count(*) AS "transactions:",
       (sum(delta) = (SELECT sum(abalance) FROM pgbench_accounts))::int AS "balanced:",
       (count(*) - 1) / extract(epoch FROM max(mtime) - min(mtime)) AS "rate:"
FROM pgbench_history;
