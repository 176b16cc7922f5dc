"""How a sweep was last started, so that its results can give a command that goes on with it."""

from pipeline.records.files import Record

UNKNOWN_SITE = "SITE"  # Stands for a site that no command line can name.


class Invocation(Record):
    """`command` is `sweep` with the site and its options, or `campaign`. `campaigns` are those of its study."""

    command: list[str]
    campaigns: list[str]
