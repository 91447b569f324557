"""Finding and retrieving a patient's earlier CT, with the Study Root models (PS3.4 C.6.2)."""

from collections.abc import Callable

from pydicom import Dataset, uid
from pynetdicom import build_context, build_role, evt

from cadnode.config import Priors
from cadnode.errors import RefusedError
from cadnode.network.incoming import Incoming, read_request
from cadnode.network.peer import associated, check_status
from cadnode.network.syntaxes import LOSSLESS, MAYBE_LOSSY, PLAIN

FIND, MOVE, GET = (f"1.2.840.10008.5.1.4.1.2.2.{n}" for n in (1, 2, 3))
MAX_ANSWERS = 1000


def find(pacs: Priors, own_title: str, level: str, **keys: str) -> list[Dataset]:
    """An empty value asks for that attribute."""
    answers = []
    with associated(pacs, own_title, [build_context(FIND, [*PLAIN])], needs=FIND) as association:
        for status, answer in association.send_c_find(_query(level, keys), FIND):
            check_status(status, "C-FIND")
            answers += [answer] if answer else []
            if len(answers) > MAX_ANSWERS:
                raise RefusedError(f"It gave more than {MAX_ANSWERS} answers for one patient.")
    return answers


def retrieve(
    pacs: Priors,
    own_title: str,
    classes: tuple[uid.UID, ...],
    keep: Callable[[Incoming], None],
    **keys: str,
) -> None:
    """One series.

    C-GET hands each image to `keep`; after a C-MOVE they have gone to the listener.
    """

    def on_store(event: evt.Event) -> int:
        keep(read_request(event))
        return 0

    model = GET if pacs.retrieve == "get" else MOVE
    contexts, roles = [build_context(model, [*PLAIN])], []
    if model == GET:
        contexts += [
            build_context(each, syntax) for each in classes for syntax in (*LOSSLESS, *MAYBE_LOSSY)
        ]
        roles = [build_role(each, scp_role=True) for each in classes]
    with associated(
        pacs,
        own_title,
        contexts,
        [(evt.EVT_C_STORE, on_store)],
        needs=model,
        ext_neg=roles,
        max_pdu=0,
    ) as association:
        query = _query("SERIES", keys)
        for status, _ in (
            association.send_c_get(query, GET)
            if model == GET
            else association.send_c_move(query, pacs.move_to, MOVE)
        ):
            check_status(status, f"C-{pacs.retrieve.upper()}")


def _query(level: str, keys: dict[str, str]) -> Dataset:
    query = Dataset()
    query.QueryRetrieveLevel = level
    if not "".join(keys.values()).isascii():
        query.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in keys.items():
        setattr(query, keyword, value)
    return query
