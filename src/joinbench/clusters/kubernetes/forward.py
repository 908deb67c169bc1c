"""A port on loopback that leads, through Kubernetes' API, to a port of a pod."""

import socket
import socketserver
import threading
from contextlib import closing, suppress

from kubernetes import client, stream
from websocket import WebSocketException

from joinbench.clusters.kubernetes.api import Api
from joinbench.common.peers import can_tell_peers, is_admitted

_CHUNK_BYTES = 2**18


class PortForward(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, api: Api, pod: str, port: int) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self._api, self._pod, self._port = api, pod, port
        self.trouble: str | None = None
        """Why the last connection could not be made."""
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def verify_request(self, request: object, client_address: object) -> bool:
        """What comes this way has the owner's rights, and passes any NetworkPolicy."""
        assert isinstance(request, socket.socket)
        return not can_tell_peers() or is_admitted(request)

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A client of its own, since `portforward` swaps one of its methods while it connects.
        pods = client.CoreV1Api(client.ApiClient(self._api.configuration))
        try:
            tunnel = stream.portforward(
                pods.connect_get_namespaced_pod_portforward,
                self._pod,
                self._api.namespace,
                ports=str(self._port),
            )
        except client.ApiException as error:
            self.trouble = str(error.reason).partition(" -+-+- ")[0]
            return
        self.trouble = None
        with closing(tunnel):
            # Dask's server speaks first. If that came in one TLS record with the API's answer, the
            # tunnel does not see it until more arrives. The pong is more.
            with suppress(OSError, WebSocketException):
                tunnel.websocket.ping()
            far = tunnel.socket(self._port)
            back = threading.Thread(target=_copy, args=(far, request), daemon=True)
            back.start()
            _copy(request, far)
            back.join()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(_CHUNK_BYTES):
            target.sendall(data)
    # This also ends the copy in the other direction.
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
