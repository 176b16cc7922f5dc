"""Digests of a function and of all that it uses, which are the same in any kernel that defines the same things.

A pickle's bytes are not. They hold the names of cells, line numbers, ids of classes and the order of sets.
"""

import hashlib
import io
import logging
import sys
from collections import deque
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

from pipeline.errors import InputError
from pipeline.study.sending import bytecode
from pipeline.study.sending.pickler import Pickler, is_defined_anew
from pipeline.study.sending.secrets import Secret, Secrets
from pipeline.study.stored_function import ITSELF

logger = logging.getLogger(__name__)

_PROTOCOL = 4  # With 5, arrays reduce to buffers.
_NUMBERS = frozenset([type(None), bool, int, float, complex, type(...), type(NotImplemented)])
# Python and pydantic add these to a class. They follow from the rest, and hold line numbers or addresses.
_BOOKKEEPING = (
    *("__firstlineno__", "__slotnames__", "__doc__", "__dict__", "__weakref__", "_abc_impl", "__signature__"),
    *("__pydantic_core_schema__", "__pydantic_validator__", "__pydantic_serializer__", "__pydantic_decorators__"),
    *("__pydantic_parent_namespace__", "__pydantic_setattr_handlers__"),
)


class Fingerprint:
    """Goes through what would be pickled with a function. Raises InputError, naming the part that cannot be sent.

    `parts` has a digest for the function, and one for each global that it or a helper reads. `modules` are those that
    a job will have to import, and `attributes_set` the names that its code assigns to after a dot.
    """

    def __init__(self, function: Any, secrets: Secrets) -> None:
        self.parts: dict[str, str] = {}
        self.modules: set[str] = set()
        self.attributes_set: set[str] = set()
        self._secrets = secrets
        self._pickler = Pickler(io.BytesIO())
        self._waiting = deque([(ITSELF, function)])
        self._globals_seen: set[tuple[int, str]] = set()
        self._globals_missing: set[str] = set()
        self._globals_set: set[str] = set()
        self._digests: dict[int, tuple[bytes, Any]] = {}  # By id. Each value is kept, so that its id is not reused.
        while self._waiting:
            self._add_part(*self._waiting.popleft())
        if missing := sorted(self._globals_missing - self._globals_set):
            raise InputError(
                f"it uses {', '.join(missing)}, which a job would not have. Run the cell that defines or imports "
                "that first. IPython's magics do not work in a job"
            )

    def _add_part(self, name: str, value: Any) -> None:
        subject = f"the global {name}, which it uses," if name else "it"
        try:
            self._secrets.check_named([(name, value)])
            digest = self._digest(value)
        except Secret as secret:
            raise InputError(f"{subject} {secret}") from None
        except Exception as error:  # An object's own __reduce__ may raise anything.
            raise InputError(
                f"{subject} cannot be stored ({type(error).__name__}: {error}). Make or open such an object inside "
                "the function"
            ) from None
        earlier = self.parts.get(name, "")  # Two namespaces may have the same name.
        self.parts[name] = hashlib.sha256(earlier.encode() + digest).hexdigest()

    def _digest(self, value: Any) -> bytes:
        kind = type(value)
        if kind in _NUMBERS:
            return _hashed(kind, repr(value).encode())
        if kind is str:
            self._secrets.check_text(value)
            return _hashed(kind, value.encode(errors="surrogatepass"))
        if kind in (bytes, bytearray):
            return _hashed(kind, value)
        if id(value) not in self._digests:
            # Whatever leads back to the value meanwhile gets this in its place.
            self._digests[id(value)] = _hashed(kind, b"cycle"), value
            self._digests[id(value)] = _hashed(kind, self._content(value)), value
        return self._digests[id(value)][0]

    def _content(self, value: Any) -> bytes:
        kind = type(value)
        if kind in (list, tuple):
            if _NUMBERS.issuperset(map(type, value)):
                return repr(value).encode()  # For a long list, this is many times faster.
            return b"".join(map(self._digest, value))
        if kind is dict:
            self._secrets.check_named(value.items())
            return self._digest(list(value.items()))
        if isinstance(value, set | frozenset):
            return b"".join(sorted(map(self._digest, value))) + self._digest((kind, getattr(value, "__dict__", None)))
        return self._digest(self._described(value))

    def _described(self, value: Any) -> Any:
        """Simpler values that say all about this one."""
        if isinstance(value, CodeType):
            self._secrets.check_named(bytecode.assigned_constants(value))
            self.modules.update(bytecode.imported_modules(value))
            self.attributes_set |= bytecode.attributes_set(value)
            return bytecode.meaning(value)
        if isinstance(value, TypeVar):
            return value.__name__
        reduced = self._pickler.reducer_override(value)
        if isinstance(value, type | FunctionType):
            if reduced is NotImplemented:
                return self._imported(value, value.__qualname__)
            if is_defined_anew(reduced):
                return self._class(value) if isinstance(value, type) else self._function(value, reduced)
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        if reduced is NotImplemented:
            reducer = self._pickler.dispatch_table.get(type(value))
            reduced = _without_addresses(value) or (reducer(value) if reducer else value.__reduce_ex__(_PROTOCOL))
        if isinstance(reduced, str):
            return self._imported(value, reduced)
        return [list(each) if isinstance(each, Iterator) else each for each in reduced]

    def _imported(self, value: Any, name: str) -> str:
        module = getattr(value, "__module__", None) or type(value).__module__
        self.modules.add(module)
        return f"{module}:{name}"

    def _class(self, kind: type) -> Any:
        members = {name: member for name, member in sorted(vars(kind).items()) if name not in _BOOKKEEPING}
        return kind.__name__, type(kind), kind.__bases__, members

    def _function(self, function: FunctionType, reduced: Any) -> Any:
        _, slots = reduced[2]
        code = function.__code__
        self.modules.update(module.__name__ for module in slots["_cloudpickle_submodules"])
        for name, value in sorted(slots["__globals__"].items()):
            if (key := (id(function.__globals__), name)) not in self._globals_seen:
                self._globals_seen.add(key)
                self._waiting.append((name, value))
        self._globals_missing |= bytecode.globals_needed(code) - function.__globals__.keys()
        if function.__module__ == "__main__" and bytecode.reads_globals_by_text(code):
            logger.warning(
                "%s calls globals(), but a job gets only the globals that the code names directly. Any other is "
                "missing there, and a change to it goes unnoticed",
                function.__name__,
            )
        self._globals_set |= bytecode.globals_set(code)
        arguments = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(reversed(arguments), reversed(function.__defaults__ or ()), strict=False))
        closure = dict(zip(code.co_freevars, map(_content_of, function.__closure__ or ()), strict=True))
        return code, defaults, function.__kwdefaults__, closure, vars(function)


def _content_of(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ...  # The variable has no value yet.


def _without_addresses(value: Any) -> tuple[Any, ...] | None:
    """What stands for an object whose own pickle differs from one process to the next."""
    numba, torch = sys.modules.get("numba.core.dispatcher"), sys.modules.get("torch")
    if numba and isinstance(value, numba.Dispatcher):
        state = value._reduce_states()
        return state.pop("py_func"), repr(state | {"uuid": None})
    if torch and isinstance(value, torch.Tensor) and value.layout is torch.strided:
        content = value.detach().cpu().resolve_conj().resolve_neg().flatten().contiguous().view(torch.uint8).numpy()
        return content, str((value.dtype, value.shape, value.device, value.requires_grad)), vars(value)
    return None


def _hashed(kind: type, content: bytes | bytearray) -> bytes:
    digest = hashlib.sha256(f"{kind.__name__} ".encode())
    digest.update(content)
    return digest.digest()
