"""The lookup manager: large loads beside PostgreSQL, reloads under traffic, and a store that is larger than memory."""

import json
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import workload
from site_under_test import HTTP, POLL_SECONDS, RATING, Site

LOADED_ROWS = 10_000_000
UPDATED_ROWS = 1000
UPDATES = 50
DISK_ROWS = 50_000_000
PROBE_FILES = 100
NOBODY = 65534

CRM = RATING[RATING.index("lookups:") : RATING.index("  tariff:")]
PROBES = f"""name: probes
{CRM.replace("plan] }", "plan], memory: 512MiB }")}
sources:
  drop: {{ files: {{ directory: in, settle: 0s }}, schema: [imsi: text, expected: int] }}
chain:
  steps:
    - lookup: {{ store: crm.by_imsi, key: [imsi] }}
    - reject: {{ when: "coalesce(customer_id, 0) <> expected", reason: wrong }}
sinks:
  rows: {{ discard: true }}
"""
TABLE = "CREATE TABLE crm (imsi text, msisdn text, customer_id bigint, plan text, region text)"
INDEXES = "ALTER TABLE crm ADD PRIMARY KEY (imsi), ADD UNIQUE (msisdn)"


def generated(data: workload.Data, name: str, query: str) -> Path:
    file = data.root / name
    if not file.exists():
        data.db.execute(f"COPY ({query}) TO '{data.partial}.csv'")
        Path(f"{data.partial}.csv").rename(file)
    return file


def subscribers(data: workload.Data, count: int) -> Path:
    """In the order of neither key."""
    query = f"""SELECT imsi(s) AS imsi, msisdn(s) AS msisdn, 5000000 + s AS customer_id,
                       ['prepaid', 'basic', 'flat', 'business'][1 + s % 4] AS plan, ['north', 'south'][1 + s % 2] AS region
                FROM (SELECT i * 30000001 % {count} AS s FROM range({count}) t(i))"""
    return generated(data, f"subscribers-{count}.csv", query)


def call(url: str, method: str = "GET", body: bytes | None = None) -> Any:
    with HTTP.open(urllib.request.Request(url, body, method=method)) as reply:
        return json.load(reply)


def load(url: str, file: Path) -> tuple[float, int]:
    """The seconds that it takes, and the rows that the segment then has."""
    start = time.perf_counter()
    command = [os.environ["MILLRACE"], "lookup", "init", "crm", str(file), "--json", "--url", url]
    rows = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["rows"]
    return time.perf_counter() - start, rows


def peak_mib(process: int) -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) // 1024


@contextmanager
def postgres() -> Iterator[list[str]]:
    """The psql command for a server that has only a socket, and room for the whole load."""
    user = NOBODY if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        subprocess.run(["initdb", "-D", folder, "-U", "bench", "--no-locale"], user=user, cwd=folder, capture_output=True, check=True)
        settings = ["--listen_addresses=", "--shared_buffers=2GB", "--max_wal_size=16GB", "--maintenance_work_mem=1GB"]
        with subprocess.Popen(["postgres", "-D", folder, "-k", folder, *settings], user=user, cwd=folder, stderr=subprocess.DEVNULL) as server:
            try:
                while subprocess.run(["pg_isready", "-q", "-h", folder], check=False).returncode:
                    assert server.poll() is None
                    time.sleep(POLL_SECONDS)
                yield ["psql", "-XAt", "-v", "ON_ERROR_STOP=1", "-h", folder, "-U", "bench", "postgres"]
            finally:
                server.terminate()


def copy_into_postgres(file: Path, is_indexed_first: bool) -> float:
    copy = "COPY crm FROM STDIN (FORMAT csv, HEADER)"
    steps = [TABLE, INDEXES, copy] if is_indexed_first else [TABLE, copy, INDEXES]
    with postgres() as psql, file.open() as rows:
        os.sync()
        start = time.perf_counter()
        said = subprocess.run([*psql, *(f"--command={step}" for step in steps)], stdin=rows, capture_output=True, text=True, check=True)
        assert f"COPY {LOADED_ROWS}" in said.stdout, said
        return time.perf_counter() - start


def loads(data: workload.Data, root: Path, runs: int) -> None:
    file, ours, updates = subscribers(data, LOADED_ROWS), [], []
    theirs: dict[bool, list[float]] = {True: [], False: []}
    changed = f"SELECT imsi(s), msisdn(s) FROM (SELECT i * 199 AS s FROM range({UPDATES * UPDATED_ROWS}) t(i)) ORDER BY hash(s)"
    keys = data.db.execute(changed).fetchall()
    for _ in range(runs):
        with Site(root, PROBES, None).serving() as (server, url):
            os.sync()
            seconds, rows = load(url, file)
            assert rows == LOADED_ROWS
            ours.append(seconds)
            for turn in range(UPDATES):
                lines = [f"{imsi},{msisdn},{turn},new,east" for imsi, msisdn in keys[turn::UPDATES]]
                start = time.perf_counter()
                answer = call(f"{url}/v1/lookups/crm", "PATCH", "\n".join([",".join(workload.SUBSCRIBER), *lines]).encode())
                updates.append(time.perf_counter() - start)
                assert (answer["rows"], answer["replaced"]) == (LOADED_ROWS, UPDATED_ROWS)
            assert call(f"{url}/v1/lookups/crm/by_msisdn?key={keys[1][1]}")["values"] == {"customer_id": 1, "region": "east"}
            peak, stored = peak_mib(server), call(f"{url}/v1/lookups/crm")["bytes"] >> 20
        for is_indexed_first, times in theirs.items():
            times.append(copy_into_postgres(file, is_indexed_first))
    full, update = statistics.median(ours), statistics.median(updates)
    print(f"  a full load: {full:.1f} s, {peak} MiB, and {stored} MiB on disk")
    for is_indexed_first, took in ((how, statistics.median(times)) for how, times in theirs.items()):
        print(f"  PostgreSQL, indexes {'before' if is_indexed_first else 'after'} COPY: {took:.1f} s; ours is {full / took:.2f} times that")
    print(f"  an update: {update * 1000:.0f} ms, which is {update / full:.2%}; the slowest of {len(updates)}: {max(updates) / full:.2%}")


def rate_while(site: Site, files: list[Path], reloaded: Path | None) -> tuple[float, int, dict[str, int]]:
    """The seconds that the files take, the loads that were made meanwhile, and the books."""
    with site.serving() as (_, url), ThreadPoolExecutor() as threads:

        def reload() -> int:
            count = 0
            while reloaded and site.last_unit() < len(files):
                load(url, reloaded)
                count += 1
            return count

        call(f"{url}/v1/apps/rating/pause", "POST")
        site.deliver(files)
        os.sync()
        reloads, start = threads.submit(reload), time.perf_counter()
        call(f"{url}/v1/apps/rating/resume", "POST")
        while site.last_unit() < len(files):
            time.sleep(POLL_SECONDS)
        seconds, count = time.perf_counter() - start, reloads.result()
        return seconds, count, call(f"{url}/v1/apps/rating/pause", "POST")["records"]


def reloads(data: workload.Data, root: Path, runs: int, files: list[Path]) -> None:
    cases = [None, data.reference / "subscribers.csv"]
    turns = [[rate_while(Site(root, RATING, data.reference), files, case) for case in cases] for _ in range(runs)]
    books = workload.books(data.reference, files)
    assert all(its == books for turn in turns for _, _, its in turn)
    (usual, _), (disturbed, count) = (sorted(run[:2] for run in its)[runs // 2] for its in zip(*turns, strict=True))
    print(f"  undisturbed: {usual:.1f} s\n  beside {count} full loads: {disturbed:.1f} s, which is {usual / disturbed:.0%} of the rate")


def probes(data: workload.Data, kind: str, number: int) -> Path:
    """1% are unknown. Skewed keys follow Zipf's law, with ranks that are scattered over the table."""
    chance = f"pick(i, '{kind}', {2**50}) / {2**50}"
    rank = f"{chance} * {DISK_ROWS}" if kind == "uniform" else f"pow({DISK_ROWS}, {chance})"
    query = f"""SELECT imsi(s + {DISK_ROWS} * (i % 100 = 0)::INT) AS imsi, CASE WHEN i % 100 = 0 THEN 0 ELSE 5000000 + s END AS expected
                FROM (SELECT i, floor({rank})::BIGINT * 30000001 % {DISK_ROWS} AS s
                      FROM range({number * workload.ROWS}, {(number + 1) * workload.ROWS}) t(i))"""
    return generated(data, f"{kind}-{number:03}.csv", query)


def on_disk(data: workload.Data, root: Path) -> None:
    site, file = Site(root, PROBES, None), subscribers(data, DISK_ROWS)
    with site.serving() as (server, url):
        seconds, rows = load(url, file)
        status = call(f"{url}/v1/lookups/crm")
        assert rows == DISK_ROWS and not status["stores"][0]["resident"]
        print(f"  the load: {seconds:.1f} s, {peak_mib(server)} MiB, and {status['bytes'] >> 20} MiB on disk")
    for kind in ["uniform", "skewed"]:
        site.deliver(probes(data, kind, number) for number in range(PROBE_FILES))
        run = site.run()
        assert run.books["passed"] == PROBE_FILES * workload.ROWS, run.books
        print(f"  {kind} keys: {run}")
