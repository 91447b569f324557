"""The storage and verification SCP: who may send, and what each image's status is."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ipaddress import ip_address
from typing import Protocol

from pydicom import Dataset, uid
from pynetdicom import AE, Association, build_context, evt
from pynetdicom.pdu_primitives import SOPClassCommonExtendedNegotiation

from cadnode.config import Listener, Sender
from cadnode.errors import CadnodeError, NoRoomError, describe
from cadnode.network.incoming import Incoming, read_request
from cadnode.network.syntaxes import VERIFICATION, acceptable, is_storage
from cadnode.network.tls import tls_context
from cadnode.network.transport import OFFERED_PDU_BYTES, Handler, Server

log = logging.getLogger(__name__)
SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
STORAGE_SERVICE = "1.2.840.10008.4.2"
# PS3.8 9.3.4: permanent, by the service user, calling AE title not recognised.
UNKNOWN_CALLER = (1, 1, 3)


class Receiver(Protocol):
    def __call__(self, image: Incoming, sender: Sender, association: threading.Thread, /) -> None:
        """Returns once the image is durable or known to be of no use.

        The thread ends with the association.
        """


@contextmanager
def listening(settings: Listener, senders: Sequence[Sender], receive: Receiver) -> Iterator[None]:
    ae = AE(settings.ae_title)
    ae.maximum_associations, ae.maximum_pdu_size = settings.max_associations, OFFERED_PDU_BYTES
    ae.acse_timeout = ae.dimse_timeout = ae.network_timeout = settings.timeout_seconds
    handlers: list[evt.EventHandlerType] = [
        (evt.EVT_REQUESTED, _on_request, [senders]),
        (evt.EVT_SOP_COMMON, _unknown_classes_as_storage),
        (evt.EVT_REJECTED, _on_rejection),
        (evt.EVT_C_STORE, _on_store, [senders, receive]),
    ]
    try:
        server = ae.make_server(
            (settings.host, settings.port),
            contexts=[build_context(VERIFICATION)],
            ssl_context=tls_context(settings.tls, server=True) if settings.tls else None,
            evt_handlers=handlers,
            server_class=Server,
            request_handler=Handler,
        )
    except OSError as error:
        raise CadnodeError(
            f"Cannot listen on {settings.host}:{settings.port}: {describe(error)}"
        ) from error
    ae._servers.append(server)
    threading.Thread(target=server.serve_forever, args=[0.1], name="listener", daemon=True).start()
    log.info("Listening on %s:%d as %s.", settings.host, settings.port, settings.ae_title)
    try:
        yield
    finally:
        server.shutdown()
        for association in server.active_associations:
            association.abort(block=False)


def _sender(association: Association, senders: Sequence[Sender]) -> Sender | None:
    """The first entry that fits.

    With no entries the listener is on loopback, and anyone may send.
    """
    request = association.requestor.primitive
    assert request
    title = request.calling_ae_title.strip()
    if not senders:
        return Sender.model_construct(ae_title=title)
    address = ip_address(association.requestor.address)
    address = getattr(address, "ipv4_mapped", None) or address
    return next(
        (s for s in senders if s.ae_title == title and (not s.address or address in s.address)),
        None,
    )


def _on_request(event: evt.Event, senders: Sequence[Sender]) -> None:
    association = event.assoc
    if _sender(association, senders):
        association.acceptor.supported_contexts = acceptable(
            association.requestor.requested_contexts
        )
        return
    assert association.requestor.primitive
    title = association.requestor.primitive.calling_ae_title
    log.warning(
        "Refused %r at %s, which is not among the senders.", title, association.requestor.address
    )
    association.acse.send_reject(*UNKNOWN_CALLER)
    association.kill()


def _on_rejection(event: evt.Event) -> None:
    log.warning(
        "Refused %s for now: listener.max_associations are open.", event.assoc.requestor.address
    )


def _unknown_classes_as_storage(
    event: evt.Event,
) -> dict[uid.UID, SOPClassCommonExtendedNegotiation]:
    items = {}
    for context in event.assoc.acceptor.supported_contexts:
        if (sop_class := context.abstract_syntax) and is_storage(sop_class):
            item = items[sop_class] = SOPClassCommonExtendedNegotiation()
            item.sop_class_uid, item.service_class_uid = sop_class, uid.UID(STORAGE_SERVICE)
    return items


def _on_store(event: evt.Event, senders: Sequence[Sender], receive: Receiver) -> int | Dataset:
    sender = _sender(event.assoc, senders)
    assert sender
    try:
        receive(read_request(event), sender, event.assoc)
    except Exception as error:  # The sender is told, and keeps the image.
        status = Dataset()
        status.Status = (
            OUT_OF_RESOURCES
            if isinstance(error, NoRoomError | OSError | MemoryError)
            else CANNOT_UNDERSTAND
        )
        status.ErrorComment = describe(error).encode("ascii", "replace").decode()[:64]
        log.error("Refused an image from %s: %s", sender.ae_title, describe(error))
        return status
    return SUCCESS
