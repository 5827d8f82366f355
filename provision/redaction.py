"""Keeps the credentials in URLs out of what people read, and then paste into a chat or a paper."""

import re

_CREDENTIALS = re.compile(
    r"(?:(?<=://)|(?<=http:/)|(?<=https:/))"  # A URL that was taken for a path has lost a slash.
    # The name goes too, since it is often a token. A password may hold a slash, unlike a port.
    r"(?:[^\s/:\[]*:(?![0-9]+/)\S*|[^\s/]+)(?=@)"
    r"|(?<=/t/)[-\w]{8,}(?=/)"  # A private conda channel's token.
)
_IN_QUERY = re.compile(
    r"""([?&][-\w]*(?:token|key|secret|password|sig|signature|credential)=)[^\s&'"`]+""",
    re.IGNORECASE,
)
_URL = re.compile(r"(?:://|https?:/)\S+")


def redact(text: str) -> str:
    return _URL.sub(lambda url: _IN_QUERY.sub(r"\1***", _CREDENTIALS.sub("***", url[0])), text)


def redact_malformed(value: str) -> str:
    """For one value that was refused, whose scheme may be missing and password hold anything."""
    return re.sub(r"(?s)^(.*?://|(?=.*:.*@)).*@", r"\1***@", value)
