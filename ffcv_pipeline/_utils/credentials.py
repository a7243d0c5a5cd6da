"""Keeping passwords, tokens and signatures out of what is shown or saved."""

import re

# Where a URL's scheme ends. A `Path` made from a URL has only one slash there.
_SCHEME_END = (
    r"(?:://|(?:(?<=\bhttp)|(?<=\bhttps)|(?<=ftp)|(?<=\bs3)|(?<=\bs3a)|(?<=\bgs)|(?<=\bgcs)|(?<=\baz)):/(?!/))"
)
# What stands before a URL's host. A password may hold a bare `/` or `@`, but a port is no password. In Azure's URLs
# the part before the `@` is the container.
_LOGIN = re.compile(
    rf"(?<!abfs)(?<!abfss)({_SCHEME_END})([^\s/:@?\[]*:(?!\d*/)[^\s@]*@(?:[^\s/?]*@)?|[^\s/?]*@)", re.IGNORECASE
)
# A query, which holds the signature of a signed URL. Outside HTTP, a `?` with no `=` after it is a pattern's wildcard.
_QUERY = re.compile(
    rf"""(https?:/[^\s?]*|{_SCHEME_END}[^\s?]*(?=\?[\w-]+=))\?([^\s"]*[^\s"'.,:;)\]>])?""", re.IGNORECASE
)
# A token or a login in a command, such as WebDataset's `pipe:curl ...`, whose errors quote it.
_IN_COMMAND = re.compile(
    r"""(Authorization: *(?:Bearer|Basic|token) +|\bcurl\b.*? (?:-u|--user) *["']?)[^\s"']+""", re.I
)
_SHORTEST_SIGNATURE = 8


def without_credentials(text: str) -> str:
    """`text` with the user, the password and the query taken out of every URL in it."""
    return _IN_COMMAND.sub(r"\1***", _QUERY.sub(r"\1", _LOGIN.sub(r"\1", text)))


def credentials_in(url: str) -> list[str]:
    """The pieces of the login, and the query's values that are long enough to be secrets."""
    login, query = _LOGIN.search(url), _QUERY.search(_LOGIN.sub(r"\1", url))
    pieces = re.findall("[^:/@]+", login[2]) if login else []
    values = [pair.split("=", 1)[-1] for pair in (query[2] or "").split("&")] if query else []
    return pieces + [value for value in values if len(value) >= _SHORTEST_SIGNATURE]
