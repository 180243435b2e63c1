"""Works only while the node on this machine leads: python3 session.py [PORT]."""

import json
import socket
import sys
import threading
import time
from typing import Self


class Session:
    """One term as leader. Closing it says that the work has stopped, so a successor may start."""

    def __init__(self, port: int) -> None:
        self.term = 0
        self._until = 0.0
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.sendall(b"GET /session HTTP/1.0\r\n\r\n")
        self._waited = threading.Event()
        threading.Thread(target=self._listen, daemon=True).start()

    def leads(self) -> bool:
        """Ask before each piece of work. A piece must take less than the stop time, 2 s."""
        return time.monotonic() < self._until

    def _listen(self) -> None:
        try:
            with self._socket.makefile() as lines:
                for line in lines:
                    event = json.loads(line[5:]) if line.startswith("data:") else {}
                    if event.get("state") == "stop":
                        break
                    if event.get("state") == "lead":
                        self.term, self._until = event["term"], event["until"]
                        self._waited.set()
        except (OSError, ValueError):
            pass  # The node has gone.
        self._until = 0.0
        self._waited.set()

    def __enter__(self) -> Self:
        self._waited.wait()
        return self

    def __exit__(self, *_: object) -> None:
        with self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)


def work(term: int) -> None:
    print(term, flush=True)
    time.sleep(0.01)


def main() -> None:
    while True:
        try:
            with Session(int(sys.argv[1]) if sys.argv[1:] else 8400) as session:
                while session.leads():
                    work(session.term)
        except OSError:
            pass  # The node is not running.
        time.sleep(0.1)


if __name__ == "__main__":
    main()
