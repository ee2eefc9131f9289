"""What corrections cost: the rows and snapshots that they need, and a rerun of the reference job."""

import json
import os
import subprocess
import time
import urllib.request
from decimal import Decimal
from pathlib import Path
from typing import Any

import workload
from site_under_test import HTTP, RATING, Site, against_rating

DAYS = 10
VOICE = "zone, started_at, duration, charge]\n"
CORRECTED = RATING.replace(VOICE, VOICE + "    corrections: { key: [switch_id, record_id], amounts: [charge] }\n")


def mebibytes(files: list[Path], besides: list[Path]) -> int:
    """The disk space of the files that are not hard links to those `besides`."""
    sizes = {file.stat().st_ino: file.stat().st_size for file in files if file.is_file()}
    shared = {file.stat().st_ino for file in besides}
    return sum(size for inode, size in sizes.items() if inode not in shared) >> 20


def keeping(data: workload.Data, root: Path, runs: int, files: list[Path]) -> None:
    plain, kept, _ = against_rating(CORRECTED, lambda app: Site(root, app, data.reference), files, runs)
    print(f"  without: {plain}\n  with: {kept}, {kept.rate / plain.rate:.0%} of the rate")


def rerun(site: Site, *options: str) -> tuple[float, dict[str, Any]]:
    command = [os.environ["MILLRACE"], "rerun", str(site.root / "app.yaml"), "--corrections", "--json", *options]
    start = time.perf_counter()
    answer = subprocess.run(command, capture_output=True, check=True, env={**os.environ, "TMPDIR": str(site.root)})
    return time.perf_counter() - start, json.loads(answer.stdout)["sinks"]["voice"]


def correct(data: workload.Data, root: Path, files: list[Path]) -> None:
    """Spreads the files over some days, and then doubles every rate."""
    site = Site(root, CORRECTED, data.reference)
    per_day = len(files) // DAYS
    for day in range(DAYS):
        site.deliver(files[day * per_day : (day + 1) * per_day])
        subprocess.run(["faketime", "-f", f"{day + 1 - DAYS:+}d", *site.command, "--once"], capture_output=True, check=True)
    state = site.root / "state/apps/rating"
    own = list(state.iterdir())
    snapshots = mebibytes(list(state.glob("snapshots/*/*")), own)
    rows = mebibytes(list(state.glob("trail/*")), [])
    print(f"  after {DAYS} days: {mebibytes(own, [])} MiB of state, {snapshots} MiB more of snapshots, {rows} MiB of rows")

    seconds, voice = rerun(site, "--old-lookups", "--dry-run")
    assert voice["changed"] + voice["added"] + voice["removed"] == 0, voice
    print(f"  a dry run in which nothing differs: {seconds:.1f} s")

    header, *lines = (data.reference / "destinations.csv").read_text().splitlines()
    doubled = [f"{start},{2 * Decimal(rate)}" for start, _, rate in (line.rpartition(",") for line in lines)]
    with site.serving() as (_, url):
        body = "\n".join([header, *doubled, ""]).encode()
        HTTP.open(urllib.request.Request(f"{url}/v1/lookups/tariff", body, method="PUT")).close()
    seconds, voice = rerun(site, "--lookup", "tariff", "--apply", "--leave=sms", "--leave=data", "--leave=usage")
    [charge] = voice["amounts"]
    assert charge["difference"] == charge["old"] and voice["changed"] > 0, voice
    print(f"  applying corrections to {voice['changed']:,} rows: {seconds:.1f} s")
