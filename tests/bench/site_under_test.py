"""One app in a scratch directory, and timed runs of it."""

import os
import re
import shutil
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

RATING = (Path(__file__).parent / "rating.yaml").read_text()
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))
POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    peak_mib: int
    books: dict[str, int]

    @property
    def rate(self) -> float:
        return self.books["read"] / self.seconds

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.rate:,.0f} records/s, {self.cpu_seconds:.1f} s of CPU, {self.peak_mib} MiB"


def median(runs: list[Run]) -> Run:
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def load_lookups(url: str, reference: Path) -> None:
    for segment, file in [("crm", "subscribers.csv"), ("tariff", "destinations.csv")]:
        body = (reference / file).read_bytes()
        HTTP.open(urllib.request.Request(f"{url}/v1/lookups/{segment}", body, method="PUT")).close()


class Site:
    def __init__(self, root: Path, app: str, reference: Path | None) -> None:
        """Empties `root`, and loads the lookups from `reference` through the API."""
        shutil.rmtree(root, ignore_errors=True)
        self.root, self.inbox, self.out = root, root / "in", root / "out"
        self.inbox.mkdir(parents=True)
        (root / "app.yaml").write_text(app)
        self.command = [os.environ["MILLRACE"], "run", str(root / "app.yaml")]
        if reference:
            with self.serving() as (_, url):
                load_lookups(url, reference)

    @contextmanager
    def serving(self, *options: str, log_name: str = "server") -> Iterator[tuple[int, str]]:
        """The process id and URL of a server."""
        log, command = self.root / f"{log_name}.log", [*self.command, "--listen", "127.0.0.1:0", *options]
        with log.open("w") as errors, subprocess.Popen(command, stderr=errors) as server:
            try:
                while not (url := re.search(r"the admin API is at (\S+)\n", log.read_text())):
                    assert server.poll() is None, log.read_text()
                    time.sleep(POLL_SECONDS)
                yield server.pid, url[1]
            finally:
                server.terminate()

    def deliver(self, files: Iterable[Path]) -> None:
        for file in files:
            os.link(file, self.inbox / file.name)

    def run(self, *options: str, cores: set[int] | None = None, watch: Callable[[], None] | None = None) -> Run:
        """Times the whole process, and calls `watch` again and again while it runs."""
        # GNU time, because a child of this process would count this one's memory as its own.
        usage = self.root / "usage"
        command = ["time", "-f", "%U %S %M", "-o", str(usage), *self.command, "--once", *options]
        pinned = ["taskset", "-c", ",".join(map(str, cores))] if cores else []
        os.sync()
        start = time.perf_counter()
        with subprocess.Popen([*pinned, *command], stdout=subprocess.PIPE, text=True) as process:
            while watch and process.poll() is None:
                watch()
                time.sleep(POLL_SECONDS)
            summary = process.communicate()[0]
        seconds = time.perf_counter() - start
        assert process.returncode == 0, summary
        user, system, peak = usage.read_text().split()
        counts = re.findall(r"([\d,]+) (\w+)", summary.split("records")[1].splitlines()[0])
        books = {name: int(count.replace(",", "")) for count, name in counts}
        return Run(seconds, float(user) + float(system), int(peak) // 1024, books)

    def last_unit(self) -> int:
        return max((int(mark.name[5:]) for mark in self.out.glob(".staging/last-*")), default=0)

    def state_mib(self) -> int:
        sizes = subprocess.run(["du", "-sm", "--apparent-size", self.root / "state/apps"], capture_output=True, check=False)
        return int(sizes.stdout.split()[0])


def against_rating(app: str, new_site: Callable[[str], Site], files: list[Path], runs: int) -> tuple[Run, Run, Site]:
    """Runs the reference job and `app` in turns. Returns the median run of each, and the site of the last run of `app`."""
    turns: dict[str, list[Run]] = {RATING: [], app: []}
    for its_app in list(turns) * runs:
        site = new_site(its_app)
        site.deliver(files)
        turns[its_app].append(site.run("--flush"))
    return median(turns[RATING]), median(turns[app]), site
