"""Which characters a file's bytes stand for."""

import codecs
import re

from fitjax.errors import InputError

UNICODE = ["utf_8", "utf_16", "utf_32"]
UNMARKED = ["utf_16_le"]  # any bytes would pass for it, but those of a table hold zeros
LATIN = ["cp1252", "cp1250"]
OTHER_SCRIPTS = ["cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "gbk", "cp949", "cp950"]


def charset_of(sample: bytes, usual: str | None = None) -> str | None:
    """Unicode; else `usual`; else a Windows code page. None if the bytes are no text.

    >>> charset_of("año".encode("cp1252")), charset_of("Москва, Казань".encode("cp1251"))
    ('cp1252', 'cp1251')
    """
    import charset_normalizer

    # Any code page decodes almost any bytes, so few are on offer. Accents come singly.
    is_latin = not re.search(rb"[\x80-\xff]{3}", sample)
    pages = [
        *UNICODE,
        *UNMARKED * (sample.count(0) > len(sample) / 4),
        *filter(None, [usual]),
        *LATIN,
        *(() if is_latin else OTHER_SCRIPTS),
    ]
    found = charset_normalizer.from_bytes(sample, cp_isolation=pages, threshold=1.0)
    texts = [match for match in found if "\0" not in str(match)]
    fitting = {name for match in texts for name in match.could_be_from_charset}
    for page in pages:
        if page in fitting and (is_latin or page in (*UNICODE, usual)):
            return page
    return texts[0].encoding if texts else None


def read_charset(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, TypeError) as error:
        raise InputError(f"There is no `charset` {name!r}. Name one such as cp1250.") from error
    return codecs.lookup(name).name.replace("-", "_")
