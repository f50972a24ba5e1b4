"""The two sides of `bench write-bw`, and what can stand between them. The guest imports this too,
so it needs only the standard library."""

import contextlib
import json
import os
import socket
import struct
import subprocess
import threading

PROGRAM = os.environ.get("WARPWAY_COMMAND", os.path.dirname(__file__) + "/../../build/warpway")
SIDE, ACCESS, CHECK, PULSE, DONE, FAILURE = range(1, 7)
# Offsets in write_side and ww_write_access.
GID, GID_TYPE, TEXTS = 8, 24, 56
ADDRESS, SECRET, KEY, NUMBERS, WORKER_SIZE = 0, 8, 16, 28, 92
PATIENCE = 60


class Process:
    def __init__(self, *words, env=None):
        self.process = subprocess.Popen(
            words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0, env=env
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.__exit__(None, None, None)

    def await_line(self, words, stream="stderr"):
        seen = b""
        for line in getattr(self.process, stream):
            seen += line
            if words.encode() in line:
                return line.decode()
        raise AssertionError(f"no {words!r} in {seen!r}")

    def end(self, status=0):
        out, err = self.process.communicate(timeout=PATIENCE)
        self.out, self.err = out.decode(), err.decode()
        assert self.process.returncode == status, (self.process.returncode, self.out, self.err)
        return self.out


class Side(Process):
    def __init__(self, *flags, text=False, **variables):
        words = [PROGRAM, "bench", "write-bw", *map(str, flags), *([] if text else ["--json"])]
        super().__init__(*words, env={**os.environ, **variables})

    def record(self, status=0):
        return json.loads(self.end(status))

    def fails(self, layer, words):
        record = self.record(2 if layer == "usage" else 1)
        assert (record["layer"], record["verified"]) == (layer, False), record["error"]
        assert record["error"].startswith(f"{layer}: ")
        assert words in record["error"], record["error"]
        assert self.err.endswith(f"warpway: {record['error']}\n")
        return record


class Server(Side):
    def __init__(self, *flags, **options):
        super().__init__("-p", 0, *flags, **options)
        self.listening = self.await_line("listening on")
        self.port = int(self.listening.split()[-1])


def client(port, *flags, host="127.0.0.1", **options):
    return Side("-c", host, "-p", port, *flags, **options)


def receive(connection, size):
    data = connection.recv(size, socket.MSG_WAITALL) if size else b""
    if len(data) < size:
        raise ConnectionError
    return data


@contextlib.contextmanager
def listener(serve):
    """Gives a port on loopback whose first caller goes to `serve`."""

    def accept():
        with contextlib.suppress(OSError), door.accept()[0] as connection:
            serve(connection)

    with socket.create_server(("127.0.0.1", 0)) as door:
        threading.Thread(target=accept, daemon=True).start()
        yield door.getsockname()[1]


def relay(port, to_client=lambda kind, body: None, to_server=lambda kind, body: None):
    """Stands before a Warpway server, and lets two functions see and change each message."""

    def pump(source, sink, edit):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sink.sendall(receive(source, 16))
            while True:
                kind, size = struct.unpack("=II", receive(source, 8))
                body = bytearray(receive(source, size))
                edit(kind, body)
                sink.sendall(struct.pack("=II", kind, len(body)) + body)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def serve(caller):
        with socket.create_connection(("127.0.0.1", port)) as server:
            back = threading.Thread(target=pump, args=(server, caller, to_client), daemon=True)
            back.start()
            pump(caller, server, to_server)
            back.join()

    return listener(serve)


def change(wanted, offset, layout, function):
    """An edit for `relay`, of one number in one kind of message."""

    def edit(kind, body):
        if kind == wanted:
            struct.pack_into(
                layout, body, offset, function(*struct.unpack_from(layout, body, offset))
            )

    return edit
