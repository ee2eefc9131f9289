"""A sliding aggregate, a join and a stitch, beside DuckDB and ClickHouse on the same files.

The peers read the same CSV and write the same rows, in any order. They see all input at once, and sync and
remember nothing.
"""

import os
import shutil
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import workload
from site_under_test import RATING, Site, median

FILES = 100
PART = {"call_id": "VARCHAR", "method": "VARCHAR", "imsi": "VARCHAR", "sent_at": "TIMESTAMP", "bytes": "BIGINT"}
RECORDS = RATING[RATING.index("sources:") : RATING.index("chain:")]
PARTS = """sources:
  parts:
    files: { directory: in, settle: 0s }
    schema: [call_id: text, method: text, imsi: text, sent_at: timestamp, bytes: int]
"""


@dataclass(frozen=True)
class Job:
    name: str
    app: str
    columns: dict[str, str]
    duckdb: str
    clickhouse: str


JOBS = [
    Job(
        "sliding aggregate",
        RECORDS + """context:
  steps:
    - name: load
      aggregate:
        by: [cell_id]
        window: { sliding: 1h, every: 15m, time: started_at, lateness: 1h }
        values: { events: count(*), seconds: sum(duration), peak: max(bytes_down) }
sinks: { rows: { columns: [window_start, cell_id, events, seconds, peak] } }
""",
        workload.RECORD,
        """SELECT pane - to_minutes(15 * back), cell_id, sum(events), sum(seconds), max(peak)
           FROM (SELECT time_bucket(INTERVAL 15 MINUTE, started_at) AS pane, cell_id, count(*) AS events,
                        sum(duration) AS seconds, max(bytes_down) AS peak FROM input GROUP BY 1, 2), range(4) t(back)
           GROUP BY 1, 2""",
        """SELECT pane - 900 * back AS start, cell_id, sum(events), sum(seconds), max(peak)
           FROM (SELECT toStartOfFifteenMinutes(started_at) AS pane, cell_id, count() AS events,
                        sum(duration) AS seconds, max(bytes_down) AS peak FROM input GROUP BY 1, 2)
           ARRAY JOIN range(4) AS back GROUP BY 1, 2""",
    ),
    Job(
        "join",
        RECORDS + """chain:
  steps:
    - split: { by: kind, streams: [voice: VOICE, data: DATA] }
    - { name: calls, from: voice, select: [imsi, started_at, called] }
    - { name: sessions, from: data, select: [imsi, started_at, bytes_down] }
context:
  steps:
    - name: both
      join: { left: calls, right: sessions, on: [imsi], window: { tumbling: 1h, time: started_at, lateness: 1h } }
sinks: { rows: { columns: [imsi, calls_started_at, called, sessions_started_at, bytes_down] } }
""",
        workload.RECORD,
        """WITH wanted AS MATERIALIZED (
               SELECT kind = 'VOICE' AS is_call, imsi, started_at, called, bytes_down FROM input WHERE kind <> 'SMS')
           SELECT a.imsi, a.started_at, a.called, b.started_at, b.bytes_down FROM wanted a JOIN wanted b
           ON a.imsi = b.imsi AND date_trunc('hour', a.started_at) = date_trunc('hour', b.started_at)
           WHERE a.is_call AND NOT b.is_call""",
        """SELECT imsi, a.started_at, called, b.started_at, bytes_down
           FROM (SELECT imsi, started_at, toStartOfHour(started_at) AS hour, called FROM input WHERE kind = 'VOICE') a
           JOIN (SELECT imsi, started_at, toStartOfHour(started_at) AS hour, bytes_down FROM input WHERE kind = 'DATA') b
           USING (imsi, hour)""",
    ),
    Job(
        "stitch",
        PARTS + """context:
  steps:
    - name: calls
      stitch:
        key: [call_id]
        time: sent_at
        values: { imsi: first(imsi), began: min(sent_at), ended: max(sent_at), bytes: sum(bytes), parts: count(*) }
        complete: parts = 2
        timeout: 2h
sinks: { rows: { columns: [call_id, imsi, began, ended, bytes, status] } }
""",
        PART,
        """SELECT call_id, any_value(imsi), min(sent_at), max(sent_at), sum(bytes),
                  if(count(*) = 2, 'complete', 'incomplete') FROM input GROUP BY 1""",
        """SELECT call_id, any(imsi), min(sent_at), max(sent_at), sum(bytes),
                  if(count() = 2, 'complete', 'incomplete') FROM input GROUP BY 1""",
    ),
]  # fmt: skip


def parts(data: workload.Data) -> list[Path]:
    """A start and, for 99% of the calls, a stop up to half an hour later. They arrive up to ten minutes out of order."""
    files = [data.root / f"parts_{number:06}.csv" for number in range(FILES)]
    if not files[-1].exists():
        seconds = f"n * {2 * workload.FILE_SECONDS} // {workload.ROWS} + stop * pick(n, 'duration', 1800)"
        data.db.execute(f"""CREATE OR REPLACE TABLE parts AS
            SELECT hex(pick(n, 'id', 4294967296)) || '-' || n || '@sbc' AS call_id, ['start', 'stop'][1 + stop] AS method,
                   imsi(pick(n, 'who', {workload.SUBSCRIBERS})) AS imsi,
                   TIMESTAMP '2026-03-01' + to_seconds({seconds}) AS sent_at, stop * pick(n, 'bytes', 9000000) AS bytes
            FROM range({FILES * workload.ROWS // 2}) t(n), range(2) u(stop) WHERE stop = 0 OR pick(n, 'lost', 100) > 0
            ORDER BY {seconds} + pick(2 * n + stop, 'late', 600), n, stop""")
        for number, file in enumerate(files):
            data.db.execute(f"COPY (FROM parts WHERE rowid // {workload.ROWS} = {number}) TO '{data.partial}' (FORMAT csv)")
            data.partial.rename(file)
        data.db.execute("DROP TABLE parts")
    return files


def with_duckdb(job: Job, files: list[Path], out: Path) -> float:
    with workload.connect() as db:
        db.execute(f"SET preserve_insertion_order = false; CREATE VIEW input AS FROM {workload.read(files, job.columns)}")
        start = time.perf_counter()
        db.execute(f"COPY ({job.duckdb}) TO '{out}/rows.csv'")
        return time.perf_counter() - start


def with_clickhouse(job: Job, files: list[Path], out: Path) -> float:
    from chdb.session import Session

    (out / "in").mkdir()
    for file in files:
        (out / "in" / file.name).hardlink_to(file)
    kinds = {"VARCHAR": "String", "BIGINT": "Int64", "INTEGER": "Int32", "TIMESTAMP": r"DateTime(\'UTC\')"}
    layout = ", ".join(f"{name} {kinds[kind]}" for name, kind in job.columns.items())
    with Session() as session:
        query = job.clickhouse.replace("FROM input", f"FROM file('{out}/in/*.csv', CSVWithNames, '{layout}')")
        start = time.perf_counter()
        session.query(f"INSERT INTO FUNCTION file('{out}/rows.csv', CSVWithNames) {query}")
        return time.perf_counter() - start


def digest(files: str) -> str:
    """The same for the same rows, in any order and with times in either spelling."""
    with workload.connect() as db:
        values = r"regexp_replace(concat_ws(',', *COLUMNS(*)), '(\d)T(\d\d:\d\d:\d\d)Z', '\1 \2', 'g')"
        return str(db.execute(f"SELECT count(*), sum(hash({values})) FROM read_csv('{files}', all_varchar = true)").fetchall())


def compare(data: workload.Data, scratch: Path, runs: int) -> None:
    for job in JOBS:
        files, own = parts(data) if job.columns is PART else data.files(FILES), []
        peers: dict[str, list[float]] = {"duckdb": [], "clickhouse": []}
        for turn in range(runs):
            site = Site(scratch / "site", f"name: job\n{job.app}", None)
            site.deliver(files)
            own.append(site.run("--flush"))
            rows = digest(f"{site.out}/rows/*.csv") if turn == 0 else None
            for name, peer in [("duckdb", with_duckdb), ("clickhouse", with_clickhouse)]:
                out = scratch / "peer"
                shutil.rmtree(out, ignore_errors=True)
                out.mkdir()
                os.sync()
                peers[name].append(peer(job, files, out))
                assert rows is None or rows == digest(f"{out}/rows.csv"), f"{name} gives other rows for the {job.name}"
        run = median(own)
        print(f"  {job.name}: {run}")
        for name, took in ((name, statistics.median(times)) for name, times in peers.items()):
            print(f"    {name}: {took:.2f} s, which is {took / run.seconds:.2f} times as long", flush=True)
