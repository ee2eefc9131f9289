"""The reference job in files of other sizes, the state that it writes, and how many cores it could use."""

import contextlib
import datetime
import math
import os
import random
import re
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import workload
from site_under_test import POLL_SECONDS, RATING, Site, median

NewSite = Callable[[str, list[Path]], Site]

BATCH_ROWS = 8192
WIDE = RATING.replace("chain:\n", "chain:\n  width: 32\n").replace("{ by: [imsi] }", "{ by: [imsi], count: 32 }")
SLIDING = """name: sliding
sources: { drop: { files: { directory: in, settle: 0s }, schema: [key: text, at: timestamp, n: int] } }
context:
  steps:
    - name: windows
      aggregate:
        by: [key]
        window: { sliding: SIZE, every: 1m, time: at }
        values: { records: count(*), total: sum(n), most: max(n) }
sinks: { rows: {} }
"""


def regrouped(files: list[Path], rows: int, folder: Path) -> list[Path]:
    """The same records, in files of so many. That is a part of one file, or all files."""
    folder = folder / f"{len(files)}-by-{rows}"
    folder.mkdir()
    for file in files:
        header, *lines = file.read_text().splitlines(keepends=True)
        for first in range(0, len(lines), rows):
            name = f"{file.stem}_{first:06}.csv" if rows <= workload.ROWS else "all.csv"
            with (folder / name).open("a") as part:
                part.write(header * (part.tell() == 0) + "".join(lines[first : first + rows]))
    return sorted(folder.iterdir())


def file_sizes(new_site: NewSite, files: list[Path], scratch: Path, runs: int) -> None:
    for records, rows in [(files, 1000), (files[: len(files) // 5], 100)]:
        cases = [records, regrouped(records, rows, scratch)]
        turns = [[new_site(RATING, case).run("--flush") for case in cases] for _ in range(runs)]
        large, small = (median(list(its)) for its in zip(*turns, strict=True))
        assert small.books == large.books, small.books
        print(f"  {len(records)} large files: {large}\n  in files of {rows}: {small}, {small.seconds / large.seconds:.2f} times as long")


@dataclass(frozen=True)
class Thread:
    name: str
    seconds: float
    written: int


def threads_of(site: Site) -> list[Thread]:
    """Runs the app, and returns each thread as it was last seen."""
    threads = {}
    os.sync()
    with subprocess.Popen([*site.command, "--once", "--flush"], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError):  # a thread has ended meanwhile
                for task in Path(f"/proc/{process.pid}/task").iterdir():
                    seconds = int((task / "schedstat").read_text().split()[0]) / 1e9
                    written = int(re.findall(r"wchar: (\d+)", (task / "io").read_text())[0])
                    threads[task.name] = Thread((task / "comm").read_text().strip(), seconds, written)
            time.sleep(POLL_SECONDS)
    assert process.returncode == 0
    return list(threads.values())


def state_written(new_site: NewSite, files: list[Path]) -> None:
    """RocksDB writes each value to its log first, and later from threads of its own to the files that stay."""
    site = new_site(RATING, files)
    threads = threads_of(site)
    output = sum(file.stat().st_size for file in site.out.rglob("*") if file.is_file())
    flushed = sum(thread.written for thread in threads if thread.name.startswith("rocksdb"))
    logged = sum(thread.written for thread in threads) - output - flushed
    print(f"  {logged / 1e6:.0f} MB to the log, and {flushed / 1e6:.0f} MB again by flushes and compactions")


def critical_path(new_site: NewSite, files: list[Path], scratch: Path) -> None:
    """Adds up what must happen one after the other, from each thread's processor time. Waits for the disk are left out."""
    (one_record := scratch / "one.csv").write_text("".join(files[0].read_text().splitlines(keepends=True)[:2]))
    start = new_site(RATING, [one_record]).run("--flush").seconds
    records = len(files) * workload.ROWS
    for rows in [1000, workload.ROWS, records]:
        inputs = files if rows == workload.ROWS else regrouped(files, rows, scratch)
        threads = threads_of(new_site(WIDE, inputs))
        chains, workers, groups, sequencer = (
            [thread.seconds for thread in threads if re.search(rf"\b{kind}\b", thread.name)]
            for kind in ["chain", "worker", "context", "sequencer"]
        )
        parts = {
            "start and end": start,
            "one chain reads the first file": sum(chains) / len(inputs),
            "the sequencer": sum(sequencer),
            "one batch of each file on the workers": sum(workers) / math.ceil(rows / BATCH_ROWS),
            "the busiest group": max(groups),
        }
        work, busiest = sum(thread.seconds for thread in threads), max(threads, key=lambda thread: thread.seconds)
        path = max(sum(parts.values()), start + busiest.seconds)
        print(f"  files of {rows:,}: {work:.1f} s of work; the busiest thread, {busiest.name}, has {busiest.seconds:.2f} s")
        print("    " + ", ".join(f"{name}: {seconds:.2f} s" for name, seconds in parts.items()))
        print(f"    the path is {path:.2f} s, so at most {work / path:.0f} cores are busy on average")


def sliding(new_site: NewSite, scratch: Path, runs: int) -> None:
    """10,000 records of 100 keys, over two days."""
    chance, first = random.Random(1), datetime.datetime(2026, 3, 1, tzinfo=datetime.UTC)
    lines = (f"k{chance.randrange(100)},{first + datetime.timedelta(seconds=17 * n):%F %T},{n}\n" for n in range(10_000))
    (file := scratch / "records.csv").write_text("key,at,n\n" + "".join(lines))
    for size, minutes in [("10m", 10), ("1h", 60), ("1d", 1440)]:
        turns = [(site := new_site(SLIDING.replace("SIZE", size), [file])).run("--flush") for _ in range(runs)]
        [(rows, counted)] = workload.connect().sql(f"SELECT count(*), sum(records) FROM '{site.out}/rows/*.csv'").fetchall()
        assert counted == 10_000 * minutes, "each record is in so many windows"
        print(f"  {size} by the minute: {median(turns).cpu_seconds:.2f} s of CPU for {rows:,} rows")
