"""Repeats the figures of docs/performance.md. Every run that is timed is also checked."""

import argparse
import hashlib
import os
import re
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from itertools import islice, pairwise
from pathlib import Path

import cluster
import history
import lookups
import nested
import operators
import rerating
import shapes
import streams
import systems
import tracing
import workload
from other_engines import PEERS
from other_formats import FORMATS
from site_under_test import RATING, Run, Site, median

REFERENCE_FILES = 100
LARGE_FILES = 1000
FORMAT_FILES = 50
BIG_FILE_BYTES = 5_000_000_000
IDLE_SECONDS = 60
IN_ONE_GIB = RATING + "state: { memory: 1GiB }\n"
VARIANT_A = re.sub(r"context:.*?(?=sinks:)|  usage:\n    from.*?\]\n|    from: calls\n", "", RATING, flags=re.DOTALL)
COPY = "name: copy\n" + RATING[RATING.index("sources:") : RATING.index("chain:")] + "sinks: { rows: {} }\n"


class Bench:
    def __init__(self, data: workload.Data, scratch: Path, runs: int, peers: list[str]) -> None:
        self.data, self.scratch, self.runs, self.peers = data, scratch, runs, peers

    def site(self, app: str, files: list[Path]) -> Site:
        site = Site(self.scratch / "site", app, self.data.reference if "lookups:" in app else None)
        site.deliver(files)
        return site

    def empty(self, name: str) -> Path:
        shutil.rmtree(self.scratch / name, ignore_errors=True)
        (self.scratch / name).mkdir()
        return self.scratch / name

    def reference(self) -> None:
        """10 million records, in Millrace and in its peers, turn by turn."""
        files, runs = self.data.files(REFERENCE_FILES), []
        seconds: dict[str, list[float]] = {name: [] for name in self.peers}
        for turn in range(self.runs):
            site = self.site(RATING, files)
            runs.append(site.run("--flush"))
            if turn == 0:
                workload.verify(self.data.reference, files, site.out)
            for name in self.peers:
                out = self.empty("peer")
                os.sync()
                seconds[name].append(PEERS[name](self.data.reference, files, out))
        print(f"  millrace: {median(runs)}")
        for name, took in ((name, statistics.median(times)) for name, times in seconds.items()):
            print(f"  {name}: {took:.2f} s, which is {took / median(runs).seconds:.2f} times as long")

    def state_written(self) -> None:
        """The bytes of state that the reference job writes."""
        shapes.state_written(self.site, self.data.files(REFERENCE_FILES))

    def file_sizes(self) -> None:
        """10 million records in files of 1,000, and 2 million in files of 100, beside the same in large files."""
        shapes.file_sizes(self.site, self.data.files(REFERENCE_FILES), self.empty("shapes"), self.runs)

    def critical_path(self) -> None:
        """The time that no number of cores could shorten, with 32 chains and groups, for three sizes of files."""
        shapes.critical_path(self.site, self.data.files(REFERENCE_FILES), self.empty("shapes"))

    def sliding(self) -> None:
        """Windows of ten minutes, an hour and a day that slide by the minute."""
        shapes.sliding(self.site, self.empty("shapes"), self.runs)

    def large(self) -> None:
        """100 million records under a 1 GiB budget, restarts, and records that come again."""
        results = []
        for count in [REFERENCE_FILES, LARGE_FILES]:
            files = self.data.files(count + self.runs)
            runs = [self.site(IN_ONE_GIB, files[:count]).run() for _ in range(self.runs - 1)]
            site = self.site(IN_ONE_GIB, files[:count])
            run, state, restarts = median([*runs, site.run()]), site.state_mib(), []
            assert run.books == workload.books(self.data.reference, files[:count]), run.books
            for file in files[count:]:
                site.deliver([file])
                restarts.append(site.run())
            restart = median(restarts).seconds
            print(f"  {count} files: {run}; {state} MiB of state; a restart with one file takes {restart:.2f} s")
            results.append((run.rate, restart))
        print(f"  the rate is {results[1][0] / results[0][0]:.0%}, and the restart {results[1][1] / results[0][1]:.2f} times")
        passed = run.books["passed"] + sum(restart.books["passed"] for restart in restarts)
        oldest, scattered = files[0].read_text().splitlines(), [workload.HEADER]
        for file in files:
            with file.open() as lines:
                scattered += map(str.strip, islice(lines, 1, 101))
        for name, again in [("oldest", [oldest[0], *oldest[:0:-1]]), ("scattered", scattered)]:
            passed += self.deliver_again(site, name, again)
        site.run("--flush")
        assert workload.events(site.out) == passed, "the daily totals must count each record once"

    def deliver_again(self, site: Site, name: str, lines: list[str]) -> int:
        """All must be duplicates, and none when a switch of another name sends them. Returns how many passed."""
        (site.inbox / f"{name}.csv").write_text("\n".join(lines))
        again = site.run()
        assert again.books["passed"] == 0 < again.books["duplicate"], again.books
        (site.inbox / f"{name}_new.csv").write_text("\n".join(lines).replace("\nSW", f"\n{name}"))
        new = site.run()
        assert new.books == workload.books(self.data.reference, [site.inbox / f"archive/{name}_new.csv"]), new.books
        print(f"  {again.books['read']:,} {name} records: {again.seconds:.2f} s as duplicates, {new.seconds:.2f} s as new")
        return new.books["passed"]

    def steady(self) -> None:
        """100 million records with keys that expire on the way: the state's size, and the longest wait for a commit."""
        site = self.site(IN_ONE_GIB.replace("keep: 15d", "keep: 5s"), self.data.files(LARGE_FILES))
        commits: dict[int, float] = {}
        sizes: dict[int, int] = {}

        def watch() -> None:
            if (unit := site.last_unit()) and unit not in commits:
                commits[unit] = time.perf_counter()
                fifth = (unit - 1) * 5 // LARGE_FILES
                sizes[fifth] = max(sizes.get(fifth, 0), site.state_mib())

        run = site.run(watch=watch)
        assert run.books == workload.books(self.data.reference, self.data.files(LARGE_FILES)), run.books
        print(f"  {run}\n  the most state in each fifth: {list(sizes.values())} MiB")
        closing = {int(file.name[:12]) for file in site.out.glob("usage/*.csv")}
        waits: dict[str, list[float]] = {"a day closes": [], "no day closes": []}
        for earlier, later in pairwise(commits):
            kind = "a day closes" if closing & set(range(earlier + 1, later + 1)) else "no day closes"
            waits[kind].append(commits[later] - commits[earlier])
        for kind, seconds in waits.items():
            print(f"  from commit to commit, where {kind}: {statistics.median(seconds):.2f} s, at most {max(seconds):.2f} s")

    def tight(self) -> None:
        """10 million records under budgets that are too small for an hour of keys, and with Bloom filters."""
        files = self.data.files(REFERENCE_FILES)
        books = workload.books(self.data.reference, files)
        for memory in ["256MiB", "16MiB", "4MiB"]:
            run = self.site(f"{RATING}state: {{ memory: {memory} }}\n", files).run("--flush")
            assert run.books == books, run.books
            print(f"  {memory}: {run}")
        bloom = "keep: 15d\n        mode: bloom\n        expected_keys: 10000000\n        false_positive_rate: 1e-4"
        run = self.site(RATING.replace("keep: 15d", bloom), files).run("--flush")
        print(f"  bloom at 1e-4: {run}; {books['passed'] - run.books['passed']} false positives")

    def big_file(self) -> None:
        """One file of 5 GB, beside the same records in files of the usual size."""
        files = self.data.files(BIG_FILE_BYTES // self.data.files(1)[0].stat().st_size + 1)
        usual = self.site(IN_ONE_GIB, files).run("--flush")
        site = self.site(IN_ONE_GIB, [])
        with (site.inbox / "big.csv").open("wb") as big:
            big.write(f"{workload.HEADER}\n".encode())
            big.writelines(file.read_bytes().split(b"\n", 1)[1] for file in files)
        run = site.run("--flush")
        assert run.books == usual.books, run.books
        print(f"  {len(files)} files: {usual}\n  one file: {run}, which is {run.rate / usual.rate:.0%} of the rate")

    def small_files(self) -> None:
        """100,000 files of ten records, beside a script that reads, copies, renames and archives them."""
        lines = [line for file in self.data.files(10) for line in file.read_text().splitlines()[1:]]
        folder = self.empty("small")
        files = [folder / f"{number:06}.csv" for number in range(len(lines) // 10)]
        for number, file in enumerate(files):
            file.write_text("\n".join([workload.HEADER, *lines[10 * number : 10 * number + 10], ""]))
        script = copy_by_script(self.site(COPY, files))
        print(f"  the script: {script:.2f} s")
        for name, app, count in [("copy", COPY, len(files) // 10), ("copy", COPY, len(files)), ("rating", RATING, len(files))]:
            run = self.site(app, files[:count]).run()
            assert run.books["read"] == 10 * count
            print(f"  {name}, {count:,} files: {run}, {run.seconds / script * len(files) / count:.1f} times the script")

    def cores(self) -> None:
        """Variant A on one core and on two."""
        files, allowed = self.data.files(REFERENCE_FILES), sorted(os.sched_getaffinity(0))
        turns = [[self.site(VARIANT_A, files).run(cores=set(allowed[:count])) for count in (1, 2)] for _ in range(self.runs)]
        one, two = (median(list(runs)) for runs in zip(*turns, strict=True))
        assert one.books == two.books
        print(f"  one core: {one}\n  two cores: {two}, {two.rate / one.rate:.2f} times as fast")

    def formats(self) -> None:
        """5 million records as CSV, as fixed-width text and as BER: read alone, and in the reference job."""
        files = self.data.files(FORMAT_FILES)
        for job, app in [("read", COPY.replace("rows: {}", "rows: { discard: true }")), ("rated", RATING)]:
            cases = {"csv": (app, files)} | {form.name: (form.app(app, self.scratch), form.files(files)) for form in FORMATS}
            runs: dict[str, list[Run]] = {name: [] for name in cases}
            outputs = set()
            for name, case in list(cases.items()) * self.runs:
                site = self.site(*case)
                runs[name].append(site.run("--flush"))
                tables = (hashlib.sha256(file.read_bytes()).digest() for file in sorted(site.out.glob("*/*.csv")))
                outputs.add((str(runs[name][-1].books), *tables))
            assert len(outputs) == 1, "every format must give the same books and the same tables"
            for name, run in ((name, median(its)) for name, its in runs.items()):
                print(f"  {job}, {name}: {run}, which is {run.rate / median(runs['csv']).rate:.0%} of the rate")

    def containers(self) -> None:
        """A million records of a packet gateway, exploded into 5 million containers, beside 5 million flat BER records."""
        flat = next(form for form in FORMATS if form.name == "ber")
        nested.explode(self.empty("nested"), self.runs, flat.app(COPY, self.scratch), flat.files(self.data.files(FORMAT_FILES)))

    def large_xml(self) -> None:
        """One XML file of 1 GB, whose containers are written as CSV."""
        nested.large_xml(self.empty("nested"))

    def operators(self) -> None:
        """A sliding aggregate, a join and a stitch, on 10 million records each, beside DuckDB and ClickHouse."""
        operators.compare(self.data, self.scratch, self.runs)

    def lookup_loads(self) -> None:
        """A full load of 10 million rows with two stores, beside PostgreSQL; and updates of 1,000 rows."""
        lookups.loads(self.data, self.scratch / "site", self.runs)

    def lookup_reloads(self) -> None:
        """The reference job, while its million subscribers are loaded again and again."""
        lookups.reloads(self.data, self.scratch / "site", self.runs, self.data.files(REFERENCE_FILES))

    def lookup_disk(self) -> None:
        """10 million records, each looked up among 50 million rows under a budget of 512 MiB."""
        lookups.on_disk(self.data, self.scratch / "site")

    def latency(self) -> None:
        """TCP to a filter to TCP with immediate delivery, at 50,000 records a second, beside socat."""
        streams.latency(self.scratch / "site", self.runs)

    def postgres(self) -> None:
        """10 million records into a table of PostgreSQL, beside psql."""
        streams.load(self.scratch / "site", self.runs, self.data.files(REFERENCE_FILES))

    def sftp(self) -> None:
        """10 million records in 100 files, collected by SFTP, beside OpenSSH's client."""
        systems.sftp(self.empty("systems"), self.runs, self.data.files(REFERENCE_FILES))

    def kafka(self) -> None:
        """10 million records into Kafka and back, beside Kafka's transactional producer."""
        systems.kafka(self.empty("systems"), self.runs, self.data.files(REFERENCE_FILES))

    def cluster(self) -> None:
        """10 million records on one node of a cluster, beside a single server."""
        cluster.rates(self.data, self.scratch / "site", self.runs, self.data.files(REFERENCE_FILES), VARIANT_A)

    def takeover(self) -> None:
        """The reference job on three nodes, of which one is killed after 7 million records."""
        for _ in range(self.runs):
            cluster.takeover(self.data, self.scratch / "site", self.data.files(REFERENCE_FILES))

    def trace(self) -> None:
        """The reference job with and without `trace`; and searches among 100 million records in 100,000 units."""
        tracing.cost(self.data, self.scratch / "site", self.runs, self.data.files(REFERENCE_FILES))
        tracing.search(self.scratch / "site", self.runs)

    def history(self) -> None:
        """The reference job with and without a `history` on the same disk; and a restore from it."""
        history.cost(self.data, self.scratch / "site", self.runs, self.data.files(REFERENCE_FILES))

    def corrections(self) -> None:
        """The reference job with and without `corrections` on its calls; its snapshots; and correcting all calls."""
        rerating.keeping(self.data, self.scratch / "site", self.runs, self.data.files(REFERENCE_FILES))
        rerating.correct(self.data, self.scratch / "site", self.data.files(REFERENCE_FILES))

    def idle(self) -> None:
        """A server that has nothing to do."""
        site = self.site(RATING, self.data.files(1))
        with site.serving() as (server, _):
            time.sleep(5)
            assert site.last_unit() == 1
            before = cpu_seconds(server)
            time.sleep(IDLE_SECONDS)
            print(f"  {(cpu_seconds(server) - before) / IDLE_SECONDS:.2%} of a core")


def cpu_seconds(process: int) -> float:
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{process}/task").glob("*/schedstat")) / 1e9


def copy_by_script(site: Site) -> float:
    """It syncs nothing."""
    site.out.mkdir()
    names, inbox, out = sorted(os.listdir(site.inbox)), str(site.inbox), str(site.out)
    os.mkdir(f"{inbox}/archive")
    os.sync()
    start = time.perf_counter()
    for name in names:
        with open(f"{inbox}/{name}", "rb") as source, open(f"{out}/.partial", "wb") as copy:
            copy.write(source.read())
        os.rename(f"{out}/.partial", f"{out}/{name}")
        os.rename(f"{inbox}/{name}", f"{inbox}/archive/{name}")
    return time.perf_counter() - start


PARTS: dict[str, Callable[[Bench], None]] = {
    part.__name__.replace("_", "-"): part
    for part in [
        Bench.reference, Bench.state_written, Bench.file_sizes, Bench.critical_path, Bench.sliding,
        Bench.large, Bench.steady, Bench.tight, Bench.big_file, Bench.small_files, Bench.cores,
        Bench.formats, Bench.containers, Bench.large_xml, Bench.operators, Bench.lookup_loads, Bench.lookup_reloads,
        Bench.lookup_disk, Bench.latency, Bench.postgres, Bench.sftp, Bench.kafka,
        Bench.cluster, Bench.takeover, Bench.trace, Bench.idle,
        Bench.history, Bench.corrections,
    ]
}  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(prog="ops/dev bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--runs", type=int, default=3, help="of which the median counts")
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=["clickhouse", "flink"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work here, and keep the generated input for next time")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.keep) as scratch:
        data = workload.Data(Path(options.keep or scratch, f"seed-{options.seed}").absolute(), options.seed)
        bench = Bench(data, Path(scratch).absolute(), options.runs, options.peers)
        for name in options.parts or PARTS:
            print(f"{name}: {PARTS[name].__doc__}", flush=True)
            PARTS[name](bench)


if __name__ == "__main__":
    main()
