"""Collecting by SFTP beside OpenSSH's client, and writing Kafka beside its own transactional producer."""

import os
import re
import shutil
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from site_under_test import POLL_SECONDS, RATING, Site, median

SOURCE = RATING[RATING.index("sources:") : RATING.index("chain:")]
INPUT = SOURCE[SOURCE.index("files:") : SOURCE.index("\n    schema:")]
PARTITIONS = 4
# In a namespace with its own list of users, sshd needs no root and no account.
AS_SWITCH = [
    *["unshare", "--map-user=1000", "--map-group=1000", "-m", "--keep-caps"],
    *["sh", "-c", 'mount --bind passwd /etc/passwd && exec "$@"', "sh"],
]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


@contextmanager
def listening(command: list[str], directory: Path, port: int) -> Iterator[None]:
    with (directory / "server.log").open("w") as log, subprocess.Popen(command, cwd=directory, stdout=log, stderr=log) as server:
        try:
            while True:
                assert server.poll() is None, (directory / "server.log").read_text()
                with socket.socket() as client:
                    if client.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(POLL_SECONDS)
            yield
        finally:
            server.kill()


def count_records(files: list[Path]) -> int:
    return sum(file.read_bytes().count(b"\n") - 1 for file in files)


def sftp(root: Path, runs: int, files: list[Path]) -> None:
    """Millrace also hashes and parses each file, and commits it. It writes no rows."""
    port, user, records = free_port(), "switch", count_records(files)
    (root / "drop").mkdir()
    for file in files:
        os.link(file, root / "drop" / file.name)
    for key in ["host", "user"]:
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", root / key], check=True)
    (root / "known_hosts").write_text(f"[127.0.0.1]:{port} {(root / 'host.pub').read_text()}")
    (root / "settings").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {root}/host\nAuthorizedKeysFile {root}/user.pub\n"
        "PidFile none\nStrictModes no\nSubsystem sftp internal-sftp\n"
    )
    (root / "passwd").write_text(f"{user}::1000:1000::{root}:/bin/sh\n")
    login = f"hosts: ['127.0.0.1:{port}'], user: {user}, key: {root}/user, known_hosts: {root}/known_hosts"
    source = SOURCE.replace(INPUT, f"sftp: {{ {login}, directory: {root}/drop, settle: 0s }}")
    client = ["sftp", "-qF", "none", "-P", str(port), "-i", f"{root}/user", "-o", f"UserKnownHostsFile={root}/known_hosts"]
    ours, theirs = [], []
    with listening([*AS_SWITCH, shutil.which("sshd") or "sshd", "-Def", f"{root}/settings"], root, port):
        for _ in range(runs):
            ours.append(Site(root / "site", f"name: collect\n{source}sinks: {{ rows: {{ discard: true }} }}\n", None).run())
            assert ours[-1].books["read"] == records
            (root / "got").mkdir()
            os.sync()
            start = time.perf_counter()
            subprocess.run([*client, f"{user}@127.0.0.1:{root}/drop/*", root / "got"], check=True, stdout=subprocess.DEVNULL)
            theirs.append(time.perf_counter() - start)
            assert count_records(list((root / "got").iterdir())) == records
            shutil.rmtree(root / "got")
    took = statistics.median(theirs)
    print(f"  millrace: {median(ours)}\n  sftp: {took:.2f} s; Millrace has {took / median(ours).seconds:.0%} of its rate")


def kafka(root: Path, runs: int, files: list[Path]) -> None:
    """Both send the same rows with lz4, in batches of up to 1 MB. The producer's time leaves its JVM's start out."""
    port, controller = free_port(), free_port()
    broker, jars = f"127.0.0.1:{port}", Path(os.environ["MILLRACE_PEERS"], "kafka")
    java = ["java", "-Xmx2g", "-cp", f"{jars}:{jars}/lib/*"]

    def run(*words: str, given: str = "") -> str:
        return subprocess.run([*java, *words], cwd=root, input=given, capture_output=True, text=True, check=True).stdout

    (root / "settings").write_text(
        "process.roles=broker,controller\nnode.id=1\nlog.dirs=data\ncontroller.listener.names=CONTROLLER\n"
        f"controller.quorum.voters=1@127.0.0.1:{controller}\nlisteners=PLAINTEXT://{broker},CONTROLLER://127.0.0.1:{controller}\n"
        "offsets.topic.replication.factor=1\ntransaction.state.log.replication.factor=1\ntransaction.state.log.min.isr=1\n"
    )
    run("kafka.tools.StorageTool", "format", "-c", "settings", "-t", "A" * 21 + "g")
    plain = Site(root / "site", f"name: rows\n{SOURCE}sinks: {{ rows: {{ format: {{ csv: {{ header: false }} }} }} }}\n", None)
    plain.deliver(files)
    rows = plain.run().books["passed"]
    (root / "rows").write_bytes(b"".join(file.read_bytes() for file in sorted((plain.out / "rows").iterdir())[:10]))
    producer = [
        *["org.apache.kafka.tools.ProducerPerformance", "--bootstrap-server", broker, "--topic", "theirs", "--throughput", "-1"],
        *["--num-records", str(rows), "--payload-file", "rows", "--transactional-id", "theirs", "--transaction-duration-ms", "1000"],
        *["--command-property", "compression.type=lz4", "batch.size=1000000", "linger.ms=5"],
    ]
    writing, reading, theirs = [], [], []
    with listening([*java, "kafka.Kafka", "settings"], root, port):
        run("Peer", broker, given=f"create\ttheirs\t{PARTITIONS}\n")
        # The first turn warms the broker up.
        for turn in range(runs + 1):
            run("Peer", broker, given=f"create\tours{turn}\t{PARTITIONS}\n")
            topic = f"kafka: {{ brokers: '{broker}', topic: ours{turn} }}"
            site = Site(root / "site", f"name: send\n{SOURCE}sinks: {{ rows: {{ {topic} }} }}\n", None)
            site.deliver(files)
            writing.append(site.run())
            source = SOURCE.replace(INPUT, f"{topic}\n    format: {{ csv: {{ header: false }} }}")
            reading.append(Site(root / "site", f"name: read\n{source}sinks: {{ rows: {{ discard: true }} }}\n", None).run())
            assert reading[-1].books["read"] == reading[-1].books["passed"] == rows
            os.sync()
            theirs.append(rows / float(re.findall(r"([\d.]+) records/sec", run(*producer))[-1]))
    took, ours = statistics.median(theirs[1:]), median(writing[1:])
    print(f"  millrace: {ours}\n  Kafka's producer: {took:.2f} s; Millrace has {took / ours.seconds:.0%} of its rate")
    print(f"  reading it back: {median(reading[1:])}")
