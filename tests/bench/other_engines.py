"""The reference job in the engines that a user could take instead. Each function returns seconds.

Each has its reference data in memory before the clock starts. For the batch engines, the
prefix table is expanded so that one equi-join serves, and nothing is synced, checkpointed
or remembered for the next run. Flink keeps its state in RocksDB, and takes checkpoints.
"""

import os
import subprocess
import sysconfig
import time
from pathlib import Path

import duckdb
from workload import DESTINATION, RECORD, SUBSCRIBER, TABLES, connect, longest_prefix, read, verify


def reference_data(reference: Path) -> duckdb.DuckDBPyConnection:
    db = connect()
    joins, zone, rate = longest_prefix("head")
    db.execute(f"""
        CREATE TABLE subscribers AS SELECT imsi, customer_id, plan
            FROM {read([reference / "subscribers.csv"], SUBSCRIBER)};
        CREATE TABLE destinations AS FROM {read([reference / "destinations.csv"], DESTINATION)};
        CREATE TABLE rates AS SELECT head, {zone} AS zone, {rate} AS rate
            FROM (SELECT p::VARCHAR AS head FROM range(100000, 1000000) t(p)) {joins}""")
    return db


def with_duckdb(reference: Path, files: list[Path], out: Path) -> float:
    db = reference_data(reference)
    db.execute("SET preserve_insertion_order = false; SET disabled_optimizers = 'join_order,build_side_probe_side'")
    start = time.perf_counter()
    db.execute(f"""
        CREATE TABLE checked AS
            SELECT DISTINCT ON (imsi, switch_id, record_id, started_at)
                   switch_id, record_id, kind, imsi, customer_id, plan, calling, called, cell_id, started_at,
                   duration, zone, CASE WHEN kind = 'VOICE' THEN rate * duration ELSE 0 END AS charge,
                   bytes_up + bytes_down AS volume, (kind = 'VOICE' AND cause = 41)::INTEGER AS dropped,
                   duration >= 0 AND customer_id IS NOT NULL AS valid
            FROM {read(files, RECORD)}
            LEFT JOIN subscribers USING (imsi) LEFT JOIN rates ON head = left(called, 6);
        CREATE VIEW calls AS FROM checked WHERE valid;
        COPY (FROM checked WHERE NOT valid) TO '{out}/rejected.csv'""")
    for table, query in TABLES.items():
        db.execute(f"COPY ({query}) TO '{out}/{table}.csv'")
    return time.perf_counter() - start


def with_polars(reference: Path, files: list[Path], out: Path) -> float:
    import polars as pl

    db = reference_data(reference)
    subscribers, rates = (db.sql(f"FROM {table}").pl().rechunk().lazy() for table in ("subscribers", "rates"))
    db.close()
    kinds = {"VARCHAR": pl.String, "BIGINT": pl.Int64, "INTEGER": pl.Int32, "TIMESTAMP": pl.String}
    c = pl.col
    start = time.perf_counter()
    records = pl.scan_csv(files, schema={name: kinds[kind] for name, kind in RECORD.items()})
    records = records.with_columns(c("started_at").str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="ms"))
    checked = records.join(subscribers, on="imsi", how="left", build_side="force_right")
    valid = (c("duration") >= 0) & c("customer_id").is_not_null()
    voice = c("kind") == "VOICE"
    calls = (
        checked.filter(valid)
        .unique(["imsi", "switch_id", "record_id", "started_at"], keep="any")
        .join(rates, left_on=c("called").str.head(6), right_on="head", how="left", build_side="force_right")
        .with_columns(
            charge=pl.when(voice).then(c("rate") * c("duration")).otherwise(0),
            volume=c("bytes_up") + c("bytes_down"),
            dropped=(voice & (c("cause") == 41)).cast(pl.Int64),
        )
    )
    ids = ["switch_id", "record_id", "customer_id"]
    outputs = {
        "rejected": checked.filter(~valid),
        "voice": calls.filter(voice).select(*ids, "plan", "calling", "called", "zone", "started_at", "duration", "charge"),
        "sms": calls.filter(c("kind") == "SMS").select(*ids, "calling", "called", "zone", "started_at"),
        "data": calls.filter(c("kind") == "DATA").select(*ids, "cell_id", "started_at", "volume"),
        "usage": calls.group_by(c("started_at").dt.truncate("1d"), "imsi").agg(
            events=pl.len(), dropped=c("dropped").sum(), seconds=c("duration").sum(),
            volume=c("volume").sum(), charge=c("charge").sum()),
    }  # fmt: skip
    pl.collect_all([frame.sink_csv(out / f"{name}.csv", lazy=True) for name, frame in outputs.items()], engine="streaming")
    return time.perf_counter() - start


def with_clickhouse(reference: Path, files: list[Path], out: Path) -> float:
    from chdb.session import Session

    db = reference_data(reference)
    for table in ("subscribers", "rates"):
        db.execute(f"COPY {table} TO '{out}/{table}.parquet'")
    db.close()
    (out / "in").mkdir()
    for file in files:
        (out / "in" / file.name).hardlink_to(file)
    kinds = {"VARCHAR": "String", "BIGINT": "Int64", "INTEGER": "Int32", "TIMESTAMP": "DateTime(UTC)"}
    layout = ", ".join(f"{name} {kinds[kind]}" for name, kind in RECORD.items()).replace("UTC", r"\'UTC\'")
    with Session() as session:
        session.query(f"""
            CREATE TABLE subscribers (imsi String, customer_id Int64, plan LowCardinality(String))
                ENGINE = Join(ANY, LEFT, imsi);
            CREATE TABLE rates (head String, zone String, rate Decimal(10, 6)) ENGINE = Join(ANY, LEFT, head);
            INSERT INTO subscribers SELECT * FROM file('{out}/subscribers.parquet');
            INSERT INTO rates SELECT * FROM file('{out}/rates.parquet')""")
        start = time.perf_counter()
        session.query(f"""
            CREATE TABLE checked ENGINE = Memory AS
                SELECT DISTINCT ON (imsi, switch_id, record_id, started_at)
                       switch_id, record_id, kind, imsi, customer_id, plan, calling, called, cell_id, started_at,
                       duration, zone, if(kind = 'VOICE', rate * duration, 0) AS charge,
                       bytes_up + bytes_down AS volume, kind = 'VOICE' AND cause = 41 AS dropped,
                       duration >= 0 AND customer_id > 0 AS valid
                FROM (SELECT *, substring(called, 1, 6) AS head
                      FROM file('{out}/in/*.csv', CSVWithNames, '{layout}')) AS records
                ANY LEFT JOIN subscribers USING imsi ANY LEFT JOIN rates USING head;
            CREATE VIEW calls AS SELECT * FROM checked WHERE valid""")
        for table, query in {**TABLES, "rejected": "SELECT * FROM checked WHERE NOT valid"}.items():
            session.query(f"INSERT INTO FUNCTION file('{out}/{table}.csv', CSVWithNames) {query}")
        return time.perf_counter() - start


def flink_settings(scratch: Path) -> dict[str, str]:
    cores = str(len(os.sched_getaffinity(0)))
    return {
        "parallelism.default": cores,
        "taskmanager.numberOfTaskSlots": cores,
        "pipeline.object-reuse": "true",
        "pipeline.generic-types": "false",  # so that nothing falls back to Kryo unnoticed
        "execution.checkpointing.interval": "10s",
        "execution.checkpointing.incremental": "true",
        "execution.checkpointing.dir": (scratch / "checkpoints").as_uri(),
        "state.backend.type": "rocksdb",
        "state.backend.rocksdb.localdir": str(scratch / "state"),
        "state.backend.rocksdb.use-bloom-filter": "true",
        "state.backend.rocksdb.compression.per.level": "NO_COMPRESSION",
        "state.backend.rocksdb.timer-service.factory": "HEAP",
        "taskmanager.memory.managed.size": "3g",  # for RocksDB: room for all of the state
        "rest.bind-address": "127.0.0.1",
        "rest.address": "127.0.0.1",
        "jobmanager.bind-host": "127.0.0.1",
        "taskmanager.bind-host": "127.0.0.1",
    }


def with_flink(reference: Path, files: list[Path], out: Path) -> float:
    jars = f"{sysconfig.get_path('purelib')}/pyflink/lib/*"
    subprocess.run(["javac", "-proc:none", "-cp", jars, "-d", out / "classes", Path(__file__).parent / "flink/Rating.java"], check=True)
    (out / "in").mkdir()
    for file in files:
        (out / "in" / file.name).hardlink_to(file)
    java = ["java", "-Xms3g", "-Xmx3g", "-XX:+UseParallelGC", f"-Djava.io.tmpdir={out}", "-cp", f"{jars}:{out}/classes"]
    settings = [f"{name}={value}" for name, value in flink_settings(out).items()]
    job = subprocess.run([*java, "Rating", reference, out / "in", out, *settings], stdout=subprocess.PIPE, text=True, check=True)
    verify(reference, files, out)
    return float(job.stdout.splitlines()[-1])


PEERS = {"clickhouse": with_clickhouse, "duckdb": with_duckdb, "flink": with_flink, "polars": with_polars}
