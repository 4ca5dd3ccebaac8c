"""One spelling for a name that people and tools write in several."""

import unicodedata


def plain_name(name: str) -> str:
    """Without padding, and in Unicode's composed form."""
    return unicodedata.normalize("NFC", name.strip())
