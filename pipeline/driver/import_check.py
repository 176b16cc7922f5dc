"""A program that imports one of the user's callables, and lists its file and their other modules that came with it."""

import inspect
import json
import os
import sys
import sysconfig
from pathlib import Path

from pipeline.errors import InputError
from pipeline.study import usercode


def main(reference: str, arguments: str, base: Path, answer: Path) -> None:
    before = set(sys.modules)
    try:
        found = usercode.load(reference, base)
    except InputError as error:
        sys.exit(str(error))
    try:
        inspect.signature(found).bind(*arguments.split(","))
    except TypeError as error:
        sys.exit(f"it must take the arguments ({arguments}): {error}")
    except ValueError:
        pass  # Compiled functions may have no signature.
    source = reference.rsplit(":", 1)[0]
    first = (base / source if source.endswith(".py") else Path(sys.modules[source].__file__ or "")).resolve()
    installed = {Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")}
    installed.add(Path(__file__).resolve().parents[1])
    files = {getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in set(sys.modules) - before}
    paths = {Path(file).resolve() for file in files if isinstance(file, str) and os.path.isfile(file)}
    own = {path for path in paths if {base, first.parent} & {*path.parents} and not installed & {*path.parents}}
    answer.write_text(json.dumps(sorted(map(str, {first, *own}))))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4]))
    os._exit(0)  # The module may have started threads.
