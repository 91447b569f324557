"""A C-STORE request as its identifying attributes and the bytes of a DICOM file."""

import struct
import zlib
from dataclasses import dataclass
from io import BytesIO

from pydicom import Dataset, uid
from pydicom.filereader import read_dataset
from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID, evt

from cadnode.errors import CadnodeError
from cadnode.network.transport import MAX_OBJECT_BYTES

COLUMNS = 0x00280011


@dataclass(frozen=True)
class Incoming:
    # The attributes up to Rows and Columns.
    header: Dataset
    # The file's preamble and meta information; then the header; then all the rest.
    parts: tuple[bytes, memoryview, memoryview]
    called_title: str


def read_request(event: evt.Event) -> Incoming:
    encoded, syntax = (
        event.encoded_dataset(include_meta=False),
        uid.UID(event.context.transfer_syntax),
    )
    request = event.assoc.requestor.primitive
    assert request
    calling = request.calling_ae_title.strip()
    try:
        if syntax.is_deflated:
            inflater = zlib.decompressobj(-zlib.MAX_WBITS)
            encoded, syntax = (
                inflater.decompress(encoded, MAX_OBJECT_BYTES // 4),
                uid.ExplicitVRLittleEndian,
            )
            if not inflater.eof:
                raise ValueError("cut short, or past the limit")
        stream = BytesIO(encoded)
        header = read_dataset(
            stream,
            syntax.is_implicit_VR,
            syntax.is_little_endian,
            stop_when=lambda tag, *_: int(tag) > COLUMNS,
        )
        meta = _file_meta(header.SOPClassUID, header.SOPInstanceUID, syntax, calling)
    except Exception as error:  # pydicom raises many kinds of error on damaged data.
        raise CadnodeError("Not a DICOM data set with SOP Class and Instance UIDs.") from error
    view, end = memoryview(encoded), stream.tell()
    return Incoming(
        header,
        (meta, view[:end], view[end:]),
        request.called_ae_title.strip(),
    )


def _file_meta(sop_class: str, instance: str, syntax: str, sender: str) -> bytes:
    """PS3.10 7.1. Packed directly, since building it as a data set is slow."""
    if not sop_class or not instance:
        raise ValueError("empty UID")
    elements = struct.pack("<HH2sHI2s", 2, 0x01, b"OB", 0, 2, b"\0\1")
    for element, vr, value in (
        (0x02, b"UI", sop_class),
        (0x03, b"UI", instance),
        (0x10, b"UI", syntax),
        (0x12, b"UI", PYNETDICOM_IMPLEMENTATION_UID),
        # A file that outlives its database still says where its results go.
        (0x17, b"AE", sender),
    ):
        text = value.encode("ascii", "replace")
        text += (b"\0" if vr == b"UI" else b" ") * (len(text) % 2)
        elements += struct.pack("<HH2sH", 2, element, vr, len(text)) + text
    return bytes(128) + b"DICM" + struct.pack("<HH2sHI", 2, 0, b"UL", 4, len(elements)) + elements
