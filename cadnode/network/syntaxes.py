"""Which SOP classes and transfer syntaxes the node takes, and which it prefers."""

from collections.abc import Iterable

from pydicom import uid
from pynetdicom.presentation import PresentationContext, build_context
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class

VERIFICATION = "1.2.840.10008.1.1"
PLAIN = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
LOSSLESS = (
    *PLAIN,
    uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.RLELossless,
)
MAYBE_LOSSY = (
    uid.JPEG2000,
    uid.HTJ2K,
    uid.JPEGLSNearLossless,
    uid.JPEGExtended12Bit,
    uid.JPEGBaseline8Bit,
)


def is_storage(sop_class: uid.UID) -> bool:
    """Private and unknown classes count: refusing them would only make the PACS retry."""
    return uid_to_service_class(sop_class) in (
        StorageServiceClass,
        ServiceClass,
    ) or sop_class.name.endswith("Storage")


def acceptable(offered: Iterable[PresentationContext]) -> list[PresentationContext]:
    """Lossless before lossy, and otherwise in the sender's order, which spares it a conversion."""
    by_class: dict[uid.UID, list[uid.UID]] = {}
    for context in offered:
        sop_class = uid.UID(context.abstract_syntax or "")
        if sop_class == VERIFICATION or is_storage(sop_class):
            by_class.setdefault(sop_class, []).extend(context.transfer_syntax)
    contexts = []
    for sop_class, syntaxes in by_class.items():
        # CT must be decodable. Of anything else only the header is read, so video will do too.
        is_ct = " CT Image" in f" {sop_class.name}"
        usable = [
            s
            for s in dict.fromkeys(syntaxes)
            if s in LOSSLESS + MAYBE_LOSSY or (not is_ct and s.is_transfer_syntax)
        ]
        contexts.append(
            build_context(sop_class, [*sorted(usable, key=lambda s: s not in LOSSLESS)] or [*PLAIN])
        )
    return contexts
