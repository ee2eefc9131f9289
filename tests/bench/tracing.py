"""What `trace` costs the reference job, and how long a search takes among 100 million records."""

import json
import os
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

import workload
from site_under_test import RATING, Site, against_rating

TRACED = RATING + "\ntrace: { by: [calling], time: started_at }\n"
RECORDS = 100_000_000
UNIT_RECORDS = 1_000
CALLERS = 1_000_000
# Each caller has 100 calls. The last record repeats the first, so the search for its original crosses the whole trail.
# Only one call in a hundred is checked for duplicates, to keep the run short.
CALLS = f"""name: calls
sources:
  ticks: {{ beacon: {{ count: {RECORDS}, per_unit: {UNIT_RECORDS} }} }}
chain:
  steps:
    - set: {{ call: "CASE WHEN number = {RECORDS} THEN 1 ELSE number END" }}
    - set:
        caller: "'4917' || (10000000 + call * 7919 % {CALLERS})::text"
        at: TIMESTAMP '2026-03-01 00:00:00' + call div 100 * INTERVAL '1 second'
    - {{ name: checked, filter: {{ where: call % 100 = 1, else: others }} }}
context:
  steps: [{{ name: once, from: checked, dedup: {{ key: [call, at], time: at, keep: 36500d }} }}]
sinks:
  calls: {{ from: [once, others], discard: true, columns: [call, caller, at] }}
trace: {{ by: [caller], time: at }}
"""


def trail_bytes(site: Site) -> int:
    return sum(file.stat().st_size for file in site.root.glob("state/**/*.trail"))


def trace(site: Site, *query: str) -> tuple[float, list[dict[str, Any]]]:
    """The seconds that the whole command takes, and the records that it finds."""
    command = [os.environ["MILLRACE"], "trace", str(site.root / "app.yaml"), "--json", *query]
    start = time.perf_counter()
    answer = subprocess.run(command, capture_output=True, check=True).stdout
    return time.perf_counter() - start, json.loads(answer)["records"]


def cost(data: workload.Data, root: Path, runs: int, files: list[Path]) -> None:
    plain, traced, site = against_rating(TRACED, lambda app: Site(root, app, data.reference), files, runs)
    assert traced.books == plain.books, traced.books
    per_record = trail_bytes(site) / traced.books["read"]
    print(f"  without: {plain}\n  with: {traced}, {traced.rate / plain.rate:.0%} of the rate, {per_record:.0f} bytes a record")
    calling = files[0].read_text().splitlines()[1].split(",")[4]
    seconds, records = trace(site, f"calling={calling}", "--limit", "1000")
    assert (records[-1]["unit"], records[-1]["record"]) == (1, 1), records[-1]
    print(f"  a search for one caller finds {len(records)} records in {seconds:.2f} s")


def search(root: Path, runs: int) -> None:
    site = Site(root, CALLS, None)
    run = site.run()
    print(f"  {RECORDS:,} records in {RECORDS // UNIT_RECORDS:,} units: {run}, {trail_bytes(site) >> 20} MiB of trail")
    caller = f"caller=4917{10_000_000 + 2 * 7919 % CALLERS}"
    queries = {
        "caller and time": ([caller, "at=2026-03-01T00:00:00Z"], 1),
        "caller alone": ([caller, "--limit", "1000"], RECORDS // CALLERS),
        "an unknown caller": (["caller=1"], 0),
        "one second": (["--since", "2026-03-05T00:00:00Z", "--until", "2026-03-05T00:00:01Z", "--limit", "1000"], 100),
        "a duplicate by its number": (["--unit", str(RECORDS // UNIT_RECORDS), "--record", str(UNIT_RECORDS)], 1),
    }

    def measure(how: str, *target: str) -> None:
        for name, (query, expected) in queries.items():
            results = [trace(site, *query, *target) for _ in range(runs)]
            records = results[0][1]
            assert len(records) == expected, (name, len(records))
            print(f"  {how}, {name}: {statistics.median(seconds for seconds, _ in results):.2f} s")
        [duplicate] = (event for event in records[0]["story"][0]["events"] if event["event"] == "duplicate")
        assert (duplicate["of"]["unit"], duplicate["of"]["record"]) == (1, 1), duplicate

    measure("without a server")
    with site.serving() as (_, url):
        measure("through the server", "--url", url)
