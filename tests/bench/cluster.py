"""Nodes of a cluster, on a real etcd and a shared directory: their rate, their traffic and a takeover."""

import json
import os
import re
import shutil
import signal
import socket
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import workload
from site_under_test import HTTP, RATING, Site, load_lookups

LEASE_SECONDS = 10
# Seldom enough that asking costs the servers nothing to speak of.
POLL_SECONDS = 0.1


def ask(url: str, path: str, method: str = "GET") -> Any:
    with HTTP.open(urllib.request.Request(f"{url}{path}", method=method)) as answer:
        return json.load(answer)


def wait_for(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(POLL_SECONDS)


def counters(url: str) -> Callable[[str], float]:
    """The sum of the series that start with some text, as of now."""
    with HTTP.open(f"{url}/metrics") as answer:
        lines = answer.read().decode().splitlines()
    return lambda start: sum(float(line.rsplit(" ", 1)[1]) for line in lines if line.startswith(start))


def free_url() -> str:
    with socket.create_server(("127.0.0.1", 0)) as held:
        return f"http://127.0.0.1:{held.getsockname()[1]}"


@contextmanager
def etcd(site: Site) -> Iterator[None]:
    """Also writes the site's cluster file."""
    client, peer = free_url(), free_url()
    command = ["etcd", f"--listen-client-urls={client}", f"--advertise-client-urls={client}", f"--listen-peer-urls={peer}"]
    command += [f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}"]
    cluster = {"name": "bench", "etcd": {"endpoints": client}, "store": {"directory": "store"}, "lease": f"{LEASE_SECONDS}s"}
    (site.root / "cluster.yaml").write_text(json.dumps(cluster))
    log = site.root / "etcd.log"
    with log.open("w") as errors, subprocess.Popen(command, cwd=site.root, stderr=errors) as server:
        try:
            wait_for(lambda: "serving" in log.read_text())
            yield
        finally:
            server.kill()


def node(stack: ExitStack, site: Site, name: str) -> tuple[int, str]:
    options = ["--cluster", str(site.root / "cluster.yaml"), "--node", name, "--state", str(site.root / name)]
    return stack.enter_context(site.serving(*options, log_name=name))


def are_running(url: str, without: str = "") -> bool:
    return all(shard["state"] == "running" and shard["node"] != without for shard in ask(url, "/v1/cluster")["shards"])


def finish(url: str, records: int) -> Any:
    wait_for(lambda: ask(url, "/v1/apps/rating")["records"]["read"] == records)
    return ask(url, "/v1/apps/rating/flush", "POST")["records"]


def timed(data: workload.Data, site: Site, files: list[Path], is_node: bool) -> tuple[float, Any, str]:
    """From the delivery to the end of the flush, in a server that has its lookups. Also its books, and its traffic."""
    with ExitStack() as stack:
        if is_node:
            stack.enter_context(etcd(site))
        _, url = node(stack, site, "a") if is_node else stack.enter_context(site.serving())
        load_lookups(url, data.reference)
        wait_for(lambda: ask(url, "/v1/apps/rating")["state"] == "running")
        os.sync()
        before, start, records = counters(url), time.perf_counter(), len(files) * workload.ROWS
        site.deliver(files)
        wait_for(lambda: not any(site.inbox.glob("*.csv")))
        books = finish(url, records)
        seconds, after = time.perf_counter() - start, counters(url)
    names = ['millrace_store_bytes_total{direction="written"}', "millrace_handed_on_bytes_total", "millrace_etcd_requests_total"]
    stored, handed_on, requests = ((after(name) - before(name)) / records for name in names)
    traffic = f"; a record has cost {stored:.0f} bytes to the store, {handed_on:.0f} handed on and {requests:.6f} requests to etcd"
    return seconds, books, traffic if is_node else ""


def rates(data: workload.Data, root: Path, runs: int, files: list[Path], stateless: str) -> None:
    one, twenty = (RATING + f"cluster: {{ shards: {count} }}\n" for count in (1, 20))
    reference = {"4 + 4 shards": RATING, "1 shard": one, "20 + 20 shards": twenty}
    jobs = {"the reference job": reference, "variant A": {"4 shards": stateless}}
    for job, layouts in jobs.items():
        cases = {"a single server": next(iter(layouts.values()))} | layouts
        results: dict[str, list[tuple[float, Any, str]]] = {name: [] for name in cases}
        for turn in range(runs):
            for name, app in cases.items():
                site = Site(root, app, None)
                results[name].append(timed(data, site, files, name in layouts))
                assert results[name][-1][1] == results["a single server"][0][1], "the books differ"
                if turn == 0 and name in layouts and app != stateless:
                    workload.verify(data.reference, files, site.out)
        medians = {name: statistics.median(seconds for seconds, _, _ in its) for name, its in results.items()}
        for name, seconds in medians.items():
            print(f"  {job}, {name}: {seconds:.2f} s, {medians['a single server'] / seconds:.0%} of the rate{results[name][0][2]}")


def takeover(data: workload.Data, root: Path, files: list[Path]) -> None:
    site, records = Site(root, RATING, None), len(files) * workload.ROWS
    with etcd(site), ExitStack() as stack:
        nodes = {name: node(stack, site, name) for name in "abc"}
        url = nodes["a"][1]
        load_lookups(url, data.reference)
        wait_for(lambda: are_running(url) and all(one["shards"] >= 2 for one in ask(url, "/v1/cluster")["nodes"]))
        site.deliver(files)
        wait_for(lambda: ask(url, "/v1/apps/rating")["records"]["read"] >= records * 0.7)
        kill_and_time(site, nodes)
        finish(url, records)
    workload.verify(data.reference, files, site.out)


def kill_and_time(site: Site, nodes: dict[str, tuple[int, str]]) -> None:
    url, others = nodes["a"][1], ["a", "b"]

    def read_bytes() -> float:
        return sum(counters(nodes[name][1])('millrace_store_bytes_total{direction="read"}') for name in others)

    logged, before = {name: (site.root / f"{name}.log").stat().st_size for name in others}, read_bytes()
    os.kill(nodes["c"][0], signal.SIGKILL)
    start = time.perf_counter()
    shutil.rmtree(site.root / "c", ignore_errors=True)
    wait_for(lambda: are_running(url, without="c"))
    seconds, logs = time.perf_counter() - start, "".join((site.root / f"{name}.log").read_text()[logged[name] :] for name in others)
    fetches = [float(number) for number in re.findall(r"whose state took ([\d.]+) s", logs)]
    print(
        f"  {len(fetches)} shards run again after {seconds:.1f} s, with a lease of {LEASE_SECONDS} s; the longest download "
        f"took {max(fetches):.1f} s, and all had {(read_bytes() - before) / 2**20:.0f} MiB"
    )
