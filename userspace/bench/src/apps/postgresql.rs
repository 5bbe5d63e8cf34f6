//! PostgreSQL forks a process for each connection, and they all map one buffer pool. This measures
//! what that costs in page tables and faults, once each connection has done its transactions.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use core::time::Duration;

use pagoda_runtime::io::STDERR;
use pagoda_runtime::linux::{O_RDONLY, SIGTERM};
use pagoda_runtime::memory::PAGE_SIZE;
use pagoda_runtime::process::{self, Pid};
use pagoda_runtime::{Errno, Result, fs, signal, time, vm};

use super::servers::{Server, kib, succeeds};
use super::{NOBODY, figure, run, start};
use crate::measure::{MIB, number, report, report_ratio};
use crate::pagemap::PRESENT;

const VERSIONS: &str = "/opt/postgresql/usr/lib/postgresql";
/// As in /apps/postgresql.sql.
const FOLDER: &str = "/tmp/postgresql";
/// How a client reaches the server: by a Unix socket, since Pagoda's loopback TCP builds no packets.
const CLIENT: &str = "PGHOST=/tmp/postgresql PGDATABASE=postgres";
/// Those of each connection. They take it to most of the pool's 64 leaf tables.
const TRANSACTIONS: usize = 50;
/// How full a page of accounts is, in percent. This spreads 100,000 of them over 112 MiB, so they
/// nearly fill the default pool of 128 MiB, and take little time to make.
const FILL_FACTOR: usize = 12;
const LEAF_SPAN: usize = 2 * MIB;

fn text_of(path: String) -> Result<String> {
    fs::read_to_string(&fs::path(path)?)
}

fn names_in(folder: &str) -> Result<Vec<String>> {
    let names = fs::list(&fs::path(folder)?)?.into_iter().map(|it| it.to_string_lossy().into());
    Ok(names.filter(|name: &String| !name.starts_with('.')).collect())
}

fn all_tables_kib() -> Result<f64> {
    // Without the newline, this would find Linux's `SecPageTables`.
    kib("/proc/meminfo", "\nPageTables:")
}

/// The faults that the server and each of its children have taken.
fn faults_by_process(server: Pid) -> Result<BTreeMap<Pid, u64>> {
    let faults = |name: &String| {
        // A process may have ended since the listing.
        let (pid, stat) = (name.parse().ok()?, text_of(format!("/proc/{name}/stat")).ok()?);
        let fields = Vec::from_iter(stat.rsplit_once(") ")?.1.split(' '));
        let [parent, minor, major] = [1, 7, 9].map(|at| fields[at].parse::<u64>().ok());
        (pid == server || parent? == server as u64).then_some((pid, minor? + major?))
    };
    Ok(names_in("/proc")?.iter().filter_map(faults).collect())
}

/// The server's largest shared mapping. It has the buffer pool, and the locks and other small tables.
fn shared_memory(server: Pid) -> Result<Range<usize>> {
    let range = |line: &str| {
        let mut bounds = line.split(['-', ' ']).map(|hex| usize::from_str_radix(hex, 16).ok());
        Some(bounds.next()??..bounds.next()??)
    };
    let maps = text_of(format!("/proc/{server}/maps"))?;
    let shared = maps.lines().filter(|line| line.contains(" rw-s ")).filter_map(range);
    shared.max_by_key(Range::len).ok_or(Errno::ENOENT)
}

/// How many processes share each of one process's leaf tables, by the first address that it maps.
/// It is empty on Linux, where each process has its own.
fn sharers_of_tables(pid: Pid) -> Result<BTreeMap<usize, usize>> {
    let row = |line: &str| {
        let address = line.split('\t').next()?.strip_prefix("0x")?;
        Some((usize::from_str_radix(address, 16).ok()?, line.rsplit('\t').next()?.parse().ok()?))
    };
    let tables = vm::is_pagoda().then(|| text_of(format!("/proc/{pid}/tables"))).transpose()?;
    Ok(tables.unwrap_or_default().lines().filter_map(row).collect())
}

/// A process's share of the leaf tables that map `pool`. There is one for each 2 MiB in which it has
/// a page present.
fn tables_for(pid: Pid, pool: &Range<usize>) -> Result<f64> {
    const ENTRY: usize = size_of::<u64>();
    let pagemap = fs::open(&fs::path(format!("/proc/{pid}/pagemap"))?, O_RDONLY)?;
    let (sharers, mut tables) = (sharers_of_tables(pid)?, 0.0);
    for first in (pool.start / LEAF_SPAN * LEAF_SPAN..pool.end).step_by(LEAF_SPAN) {
        let part = first.max(pool.start)..pool.end.min(first + LEAF_SPAN);
        let mut entries = vec![0; part.len() / PAGE_SIZE * ENTRY];
        let offset = part.start / PAGE_SIZE * ENTRY;
        assert_eq!(pagemap.read_at(&mut entries, offset as u64)?, entries.len());
        if entries.as_chunks().0.iter().any(|&entry| u64::from_ne_bytes(entry) & PRESENT != 0) {
            tables += 1.0 / *sharers.get(&first).unwrap_or(&1) as f64;
        }
    }
    Ok(tables)
}

/// Makes a cluster, starts its server, and fills its pool. `bin` is the folder of the programs.
fn start_server(bin: &str, connections: usize) -> Result<Server> {
    // An image runs this several times in one boot.
    run(&format!("/usr/bin/rm -rf {FOLDER}"))?;
    fs::make_directory(&fs::path(FOLDER)?)?;
    fs::make_directory(&fs::path(format!("{FOLDER}/finished"))?)?;
    fs::change_directory(&fs::path(FOLDER)?)?;
    run(&format!("{bin}/initdb --no-sync --locale C cluster"))?;
    // Autovacuum's workers would come and go while the processes are counted.
    let command = format!(
        "{bin}/postgres -D cluster -k {FOLDER} -N {} -c autovacuum=off -c log_min_messages=panic",
        connections + 10
    );
    let server = Server::start(&command, || succeeds(&format!("{CLIENT} {bin}/pg_isready")))?;
    run(&format!("{CLIENT} {bin}/pgbench -i -I dtGvp -F {FILL_FACTOR}"))?;
    run(&format!("{CLIENT} {bin}/psql -X -v ON_ERROR_STOP=1 -f /apps/postgresql-warm.sql"))?;
    Ok(server)
}

/// With 100 connections, unless told.
pub fn postgresql(connections: &str) -> Result<()> {
    let connections = number(connections, 100)?;
    // PostgreSQL refuses to run as root.
    process::set_user(NOBODY)?;
    let bin = format!("{VERSIONS}/{}/bin", names_in(VERSIONS)?.first().ok_or(Errno::ENOENT)?);
    let without_server = all_tables_kib()?;
    let server = start_server(&bin, connections)?;
    let before = faults_by_process(server.0)?;

    let command = format!(
        "{CLIENT} {bin}/pgbench -n -c {connections} -t {TRANSACTIONS} -D left={TRANSACTIONS} \
         --random-seed 1 -f /apps/postgresql.sql"
    );
    let client = start(&command, STDERR)?;
    while names_in("finished")?.len() < connections {
        assert_eq!(process::try_wait(client)?, None, "pgbench has ended");
        time::sleep(Duration::from_millis(200));
    }
    let all_tables = all_tables_kib()? - without_server;
    let (after, pool) = (faults_by_process(server.0)?, shared_memory(server.0)?);
    assert!(after.len() > connections && pool.len() > 128 * MIB, "{after:?} {pool:x?}");
    let faults = after.iter().map(|(pid, faults)| faults - before.get(pid).unwrap_or(&0)).sum();
    let pool_tables: f64 = after.keys().map(|&pid| tables_for(pid, &pool)).sum::<Result<_>>()?;
    let pool_tables = pool_tables * (PAGE_SIZE / 1024) as f64;
    assert!(0.0 < pool_tables && pool_tables < all_tables, "{pool_tables} of {all_tables} KiB");
    signal::kill(client, SIGTERM)?;
    process::wait(client)?;

    let audit = run(&format!("{CLIENT} {bin}/psql -X -x -A -z -f /apps/postgresql-audit.sql"))?;
    let audit = audit.replace('\0', " ");
    let is_whole = figure(&audit, "transactions:") as usize == connections * TRANSACTIONS;
    assert!(is_whole && figure(&audit, "balanced:") == 1.0, "{audit}");
    server.stop()?;

    report("page tables", "KiB", all_tables);
    report("page tables for the pool", "KiB", pool_tables);
    report_ratio("faults per connection", faults, connections);
    report("transactions per second", "", figure(&audit, "rate:"));
    Ok(())
}
