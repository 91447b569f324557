"""The errors whose text is written for a user."""


class CadnodeError(Exception):
    """A failure whose message names the cause and holds no patient identity."""


class NotAnalysableError(CadnodeError):
    """The input cannot be analysed, and trying again would not change that."""


class IncompleteError(NotAnalysableError):
    """The input cannot be analysed as it is, but more of it may be on its way."""
