"""A server that holds some MiB of records and forks a worker for each request: `prefork.py MIB`.

Its client is a small process that sends one request at a time, checks each answer, and prints
the samples that the bundled `bench` would.
"""

import json
import os
import socket
import socketserver
import sys
import time
import zlib

ADDRESS = "/tmp/prefork.socket"
RECORD_BYTES = 4000
RECORDS_PER_REQUEST = 8
REQUESTS_PER_BATCH = 10
BATCHES = 5

records: list[bytes] = []


def record(number: int) -> bytes:
    return b"%09d " % number * (RECORD_BYTES // 10)


class Handler(socketserver.StreamRequestHandler):
    """Answers a list of records' numbers with a list of their checksums."""

    def handle(self) -> None:
        numbers = json.loads(self.rfile.readline())
        self.wfile.write(json.dumps([zlib.crc32(records[it]) for it in numbers]).encode())


class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    pass


def ask(numbers: list[int]) -> bytes:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(ADDRESS)
        connection.sendall(json.dumps(numbers).encode() + b"\n")
        return connection.makefile("rb").read()


def run_client(count: int) -> None:
    """The first batch warms up, and waits for the server to make its records."""
    scattered = (step * 2654435761 % count for step in range(sys.maxsize))
    for batch in range(1 + BATCHES):
        requests = [
            [next(scattered) for _ in range(RECORDS_PER_REQUEST)] for _ in range(REQUESTS_PER_BATCH)
        ]
        start = time.monotonic_ns()
        answers = [ask(numbers) for numbers in requests]
        elapsed = time.monotonic_ns() - start
        for numbers, answer in zip(requests, answers):
            if json.loads(answer) != [zlib.crc32(record(it)) for it in numbers]:
                sys.exit(f"the answer for {numbers} is wrong: {answer!r}")
        if batch > 0:
            print(f"time per request\tns\t{elapsed / REQUESTS_PER_BATCH}")


def main() -> None:
    count = (int(sys.argv[1]) << 20) // RECORD_BYTES
    with Server(ADDRESS, Handler) as server:
        client = os.fork()
        if client == 0:
            server.socket.close()
            run_client(count)
            sys.stdout.flush()
            os._exit(0)
        records.extend(record(number) for number in range(count))
        # With no request for this long, the server looks whether the client has ended.
        server.timeout = 0.2
        while (ended := os.waitpid(client, os.WNOHANG))[0] == 0:
            server.handle_request()
            server.service_actions()
    os.remove(ADDRESS)
    sys.exit(os.waitstatus_to_exitcode(ended[1]))


main()
