"""Users' text, made safe to show."""

import re

# Control characters but the newline; the separators of lines and paragraphs; the marks that reverse the direction of
# what follows; and surrogates, which stand for the bytes of a file name that is not UTF-8.
_UNSAFE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# What stands before a URL's host. A password may hold a bare `/` or `@`, but a port is no password. In Azure's URLs
# the part before the `@` is the container.
_LOGIN = re.compile(r"(?<!abfs)(?<!abfss)://(?:[^\s/:@?\[]*:(?!\d*/)[^\s@]*@(?:[^\s/?]*@)?|[^\s/?]*@)")
# A query, which holds the signature of a signed URL. Outside HTTP, a `?` with no `=` after it is a pattern's wildcard.
_QUERY = re.compile(r"""(https?://[^\s?]*|://[^\s?]*(?=\?[\w-]+=))\?(?:[^\s"]*[^\s"'.,:;)\]>])?""", re.IGNORECASE)


def printable(text: str) -> str:
    """`text` with whatever a terminal would obey written as a Python escape. Newlines and all scripts are kept."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def without_credentials(text: str) -> str:
    """`text` with the user, the password and the query taken out of every URL in it."""
    return _QUERY.sub(r"\1", _LOGIN.sub("://", text))
