"""The log: on standard error, as text or JSON lines, and free of patient identity."""

import json
import logging
import warnings
from datetime import datetime


class Lines(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self.as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = (
            datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="milliseconds")
        )
        study, message = getattr(record, "study", None), record.getMessage()
        if self.as_json:
            return json.dumps(
                {
                    "time": time,
                    "level": record.levelname.lower(),
                    "study_uid": study,
                    "message": message,
                }
            )
        return f"{time} {record.levelname:<7} {f'{study} ' if study else ''}{message}"


def set_up_logging(form: str = "text", level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Lines(form == "json"))
    own = logging.getLogger("cadnode")
    own.handlers, own.propagate = [handler], False
    own.setLevel(level)
    # The DICOM libraries quote header values in their logs and warnings, so only our own lines go
    # out.
    logging.getLogger().handlers = [logging.NullHandler()]
    warnings.simplefilter("ignore")
