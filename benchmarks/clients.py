"""The lightest clients, since they share the cores with the server."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tests.engine import Server


def send_all(server: Server, bodies: list[dict[str, Any]], clients: int) -> None:
    host, port = server.url.removeprefix("http://").split(":")

    def send(body: dict[str, Any]) -> None:
        content = json.dumps(body | {"temperature": 0})
        head = f"POST /v1/completions HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n"
        with socket.create_connection((host, int(port))) as connection:
            connection.sendall((head + content).encode())
            reply = connection.makefile("rb").read()
        has_ended = b'"finish_reason":"length"' in reply or b'"finish_reason":"stop"' in reply
        assert has_ended, reply[-500:]

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(send, bodies))
