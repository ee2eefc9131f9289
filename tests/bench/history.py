"""What a `history` in a local directory costs the reference job, and how long a restore takes."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import workload
from site_under_test import RATING, Site, against_rating


def cost(data: workload.Data, root: Path, runs: int, files: list[Path]) -> None:
    store = root.with_name("history")
    shipping = RATING + f"\nhistory: {{ store: {{ directory: '{store}' }} }}\n"

    def new_site(app: str) -> Site:
        shutil.rmtree(store, ignore_errors=True)
        store.mkdir(parents=True)
        return Site(root, app, data.reference)

    plain, shipped, site = against_rating(shipping, new_site, files, runs)
    assert shipped.books == plain.books, shipped.books
    stored_mib = sum(file.stat().st_size for file in store.rglob("*") if file.is_file()) >> 20
    print(f"  without: {plain}\n  with: {shipped}, {shipped.rate / plain.rate:.0%} of the rate, {stored_mib} MiB stored")

    last_unit = site.last_unit()
    for lost in ["state", "out"]:
        shutil.rmtree(site.root / lost)
    start = time.perf_counter()
    subprocess.run([os.environ["MILLRACE"], "restore", str(site.root / "app.yaml")], capture_output=True, check=True)
    print(f"  restoring the state and the output: {time.perf_counter() - start:.1f} s")
    assert site.last_unit() == last_unit
    shutil.rmtree(store)
