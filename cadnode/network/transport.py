"""pynetdicom's server, with the limits and the promptness that it lacks.

Its two threads for each association poll every millisecond, read 4 kB at a time and believe any
declared length. The subclasses here reach into its internals, which is why its version is capped.
"""

import logging
import select
import socket
import ssl
import struct
import time
from contextlib import suppress
from typing import Any

from pynetdicom import Association, evt
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.transport import AssociationSocket, RequestHandler, ThreadedAssociationServer

from cadnode.errors import describe

log = logging.getLogger(__name__)
OFFERED_PDU_BYTES = 2**20
# Some senders ignore what was offered, so there is room to spare.
MAX_PDU_BYTES = 2**24
MAX_OBJECT_BYTES = 2**31
# How long each thread sleeps at most, when nothing wakes it.
IDLE_SECONDS = 0.02


class Server(ThreadedAssociationServer):
    daemon_threads = True
    request_queue_size = 128

    def get_request(self) -> Any:
        # The TLS handshake is left to the connection's own thread, where a stall holds up no other.
        assert self.socket
        return self.socket.accept()

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        request.settimeout(self.ae.network_timeout)
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            # A load balancer's probe says nothing, and so never takes an association's slot.
            if request.recv(1, socket.MSG_PEEK):
                if self.ssl_context:
                    request = self.ssl_context.wrap_socket(request, server_side=True)
                self.finish_request(request, client_address)
                return
        except ssl.SSLError as error:
            log.warning("Refused a TLS connection from %s: %s", client_address[0], describe(error))
        except OSError:
            pass
        self.shutdown_request(request)


class Handler(RequestHandler):
    def _create_association(self) -> Association:
        association = super()._create_association()
        association.daemon = association.dul.daemon = True
        connection = association.dul.socket
        assert connection
        connection.__class__ = _Socket
        association.dimse = _Messages(association)
        association.dul._run_loop_delay = 0
        association.bind(evt.EVT_CONN_CLOSE, _stop_waiting_for_a_request)
        return association


def _stop_waiting_for_a_request(event: evt.Event) -> None:
    if event.assoc.requestor.primitive is None:
        event.assoc.dul.to_user_queue.put(None)  # type: ignore[arg-type]


class RequestorMessages(DIMSEServiceProvider):
    """On a busy machine the reactor's poll can take a response from the call that is
    waiting for it.
    """

    def get_msg(self, block: bool = False) -> Any:
        return super().get_msg(block) if block else (None, None)


class _Messages(DIMSEServiceProvider):
    # A whole request is in, and the sender will say nothing more until it has the response.
    answering = False

    def get_msg(self, block: bool = False) -> Any:
        self.answering = False
        with self.msg_queue.not_empty:
            if not self.msg_queue.queue:
                self.msg_queue.not_empty.wait(IDLE_SECONDS)
        return super().get_msg(block)

    def receive_primitive(self, primitive: Any) -> None:
        super().receive_primitive(primitive)
        if self.message is None:
            self.answering = True
        elif (
            self.message.data_set
            and self.message.data_set.tell() + self.message.encoded_command_set.tell()
            > MAX_OBJECT_BYTES
        ):
            log.warning(
                "Aborted an association: an object is past the limit of %d bytes.", MAX_OBJECT_BYTES
            )
            self.message = None
            self.dul.event_queue.put("Evt19")

    def send_msg(self, primitive: Any, context_id: int) -> None:
        fits = not 0 < self.maximum_pdu_size < 1024
        if isinstance(primitive, C_STORE) and primitive.Status == 0 and fits:
            self.dul.send_pdu(_stored(primitive, context_id))
        else:
            super().send_msg(primitive, context_id)
        self.answering = False


def _stored(response: C_STORE, context_id: int) -> P_DATA:
    """The C-STORE-RSP for success (PS3.7 9.3.1.2). Packed directly, which is far quicker."""
    class_uid, instance_uid = (
        str(each).encode("ascii", "replace")
        for each in (response.AffectedSOPClassUID, response.AffectedSOPInstanceUID)
    )
    values = {
        0x0002: class_uid + b"\0" * (len(class_uid) % 2),
        0x0100: struct.pack("<H", 0x8001),
        0x0120: struct.pack("<H", response.MessageIDBeingRespondedTo),
        0x0800: struct.pack("<H", 0x0101),
        0x0900: struct.pack("<H", 0),
        0x1000: instance_uid + b"\0" * (len(instance_uid) % 2),
    }
    command = b"".join(
        struct.pack("<HHI", 0, element, len(value)) + value for element, value in values.items()
    )
    data = P_DATA()
    # The 3 marks the last fragment of a command.
    data.presentation_data_value_list.append(
        (context_id, struct.pack("<BHHII", 3, 0, 0, 4, len(command)) + command)
    )
    return data


class _Socket(AssociationSocket):
    @property
    def ready(self) -> bool:
        """Waits for whichever must come next: the node's own answer, or the sender's data."""
        dul, messages = self.assoc.dul, self.assoc.dimse
        assert isinstance(messages, _Messages)
        if super().ready:
            return True
        if messages.answering:
            with dul.to_provider_queue.not_empty:
                if not dul.to_provider_queue.queue:
                    dul.to_provider_queue.not_empty.wait(IDLE_SECONDS)
        elif self.socket and dul.state_machine.current_state == "Sta6" and dul.event_queue.empty():
            with suppress(OSError, ValueError):
                return bool(select.select([self.socket], [], [], IDLE_SECONDS)[0])
        else:
            time.sleep(0.001)
        return False

    def recv(self, nr_bytes: int) -> bytearray:
        if nr_bytes > MAX_PDU_BYTES:
            log.warning(
                "Dropped a connection: a PDU of %d bytes is past the limit of %d.",
                nr_bytes,
                MAX_PDU_BYTES,
            )
            raise ConnectionAbortedError
        assert self.socket
        received, filled = bytearray(nr_bytes), 0
        while filled < nr_bytes:
            # Else a sender without TCP_NODELAY waits 40 ms for the acknowledgement of each small
            # write.
            if hasattr(socket, "TCP_QUICKACK"):
                self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            if not (count := self.socket.recv_into(memoryview(received)[filled:])):
                return received[:filled]
            filled += count
        return received
