"""Latency over TCP beside a plain relay, and loading PostgreSQL beside psql."""

import os
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lookups import postgres
from site_under_test import POLL_SECONDS, RATING, Site

RATE = 50_000
SECONDS = 10
WARM_UP_RECORDS = RATE
PATIENCE_NANOS = 10**10
RELAY = """name: relay
sources:
  feed:
    tcp: { listen: IN }
    format: { csv: { header: false } }
    schema: [number: int, caller: text, called: text, seconds: int, kind: text]
chain:
  steps:
    - filter: seconds > 0
sinks:
  relayed: { tcp: { connect: '127.0.0.1:OUT' }, format: { csv: { header: false } }, delivery: immediate }
"""
SOURCES = RATING[RATING.index("sources:") : RATING.index("chain:")]
SQL_TYPES = {"text": "text", "int": "bigint", "timestamp": "timestamptz"}


def is_wanted(number: int) -> bool:
    return number % 10 != 0


@contextmanager
def socat(ports: tuple[int, int], _: Path) -> Iterator[None]:
    ends = [f"TCP-LISTEN:{ports[0]},bind=127.0.0.1,reuseaddr,nodelay", f"TCP:127.0.0.1:{ports[1]},nodelay"]
    with subprocess.Popen(["socat", "-u", *ends]) as relay:
        try:
            yield
        finally:
            relay.terminate()


@contextmanager
def millrace(ports: tuple[int, int], root: Path) -> Iterator[None]:
    with Site(root, RELAY.replace("IN", str(ports[0])).replace("OUT", str(ports[1])), None).serving():
        yield


def connect(port: int) -> socket.socket:
    for _ in range(500):
        try:
            return socket.create_connection(("127.0.0.1", port))
        except ConnectionRefusedError:
            time.sleep(POLL_SECONDS)
    raise TimeoutError(f"nothing listens on {port}")


def exchange(sender: socket.socket, receiver: socket.socket, filters: bool) -> list[float]:
    """Sends the records that are due, and polls for the answers in between. Returns microseconds."""
    count, clock = RATE * SECONDS, time.perf_counter_ns
    lines = [b"%d,4915112345678,442079460958,%d,voice\n" % (number, number % 10) for number in range(count)]
    expected = [number for number in range(count) if is_wanted(number) or not filters]
    size, received = sum(len(lines[number]) for number in expected), 0
    sent_at: list[int] = []
    arrivals: list[tuple[int, bytes]] = []
    start, period = clock(), 10**9 // RATE
    while received < size:
        now = clock()
        if due := lines[len(sent_at) : (now - start) // period + 1]:
            sender.sendall(b"".join(due))
            sent_at += [now] * len(due)
        try:
            chunk = receiver.recv(1 << 16, socket.MSG_DONTWAIT)
        except BlockingIOError:
            assert now < start + count * period + PATIENCE_NANOS, "records are missing"
            continue
        assert chunk, "the relay has hung up"
        arrivals.append((clock(), chunk))
        received += len(chunk)
    assert sent_at[-1] - start < 1.02 * count * period, "the sender has not kept the rate"
    assert b"".join(chunk for _, chunk in arrivals) == b"".join(lines[number] for number in expected)
    arrived_at = [at for at, chunk in arrivals for _ in range(chunk.count(b"\n"))]
    return [(at - sent_at[number]) / 1000 for number, at in zip(expected, arrived_at, strict=True) if number >= WARM_UP_RECORDS]


def latency(root: Path, runs: int) -> None:
    found: dict[str, list[tuple[float, float]]] = {"socat": [], "millrace": []}
    for name, relay in [("socat", socat), ("millrace", millrace)] * runs:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        with socket.create_server(("127.0.0.1", 0)) as listener, relay((port, listener.getsockname()[1]), root), connect(port) as sender:
            sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with listener.accept()[0] as receiver:
                micros = exchange(sender, receiver, filters=name == "millrace")
        found[name].append((statistics.median(micros), statistics.quantiles(micros, n=100)[-1]))
    medians = {name: sorted(its)[len(its) // 2] for name, its in found.items()}
    for name, (median, slow) in medians.items():
        every = ", ".join(f"{median:.0f}" for median, _ in found[name])
        print(f"  {name}: median {median:.0f} µs (of {every}), 99th percentile {slow:.0f} µs, {median / medians['socat'][0]:.1f} times socat")


def load(root: Path, runs: int, files: list[Path]) -> None:
    """psql gets the rows that Millrace has found sound, as one CSV file."""
    site = Site(root, f"name: load\n{SOURCES}sinks: {{ rows: {{}} }}\n", None)
    site.deliver(files)
    rows, clean = site.run().books["passed"], root.with_name("clean.csv")
    with clean.open("wb") as out:
        out.writelines(file.read_bytes().split(b"\n", 1)[1] for file in sorted(site.out.glob("rows/*.csv")))
    fields = [line.split()[1:3] for line in SOURCES.splitlines() if line.lstrip().startswith("- ")]
    columns = ", ".join(f"{name.rstrip(':')} {SQL_TYPES[kind]}" for name, kind in fields)
    seconds: dict[str, list[float]] = {"psql": [], "millrace": []}
    sums = set()
    for name in list(seconds) * runs:
        with postgres() as psql:

            def sql(statement: str, psql: list[str] = psql) -> str:
                return subprocess.run([*psql, "-c", statement], capture_output=True, text=True, check=True).stdout

            sql(f"CREATE TABLE calls ({columns})")
            if name == "psql":
                os.sync()
                start = time.perf_counter()
                sql(f"\\copy calls FROM '{clean}' (FORMAT csv)")
                seconds[name].append(time.perf_counter() - start)
            else:
                url = f"host={psql[psql.index('-h') + 1]} user=bench dbname=postgres"
                site = Site(root, f"name: load\n{SOURCES}sinks: {{ rows: {{ postgres: {{ url: '{url}', table: calls }} }} }}\n", None)
                site.deliver(files)
                seconds[name].append(site.run().seconds)
            sums.add(sql("SELECT count(*), sum(hashtext(calls::text)) FROM calls"))
    assert len(sums) == 1 and sums.pop().startswith(f"{rows}|"), "both must give the same table"
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, took in medians.items():
        print(f"  {name}: {took:.2f} s, {rows / took:,.0f} rows/s, {medians['psql'] / took:.0%} of psql's rate")
