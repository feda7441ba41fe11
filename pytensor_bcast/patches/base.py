"""The kinds of patch, and `Changes`, which records how to undo them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial, wraps
from pkgutil import resolve_name
from types import CodeType, FunctionType
from typing import Any

from pytensor_bcast import releases, state

_ABSENT = object()

#: Says at each call whether a patch applies. If not, the call goes to stock's code.
Condition = Callable[[], bool]


def always() -> bool:
    return True


def while_explicit() -> bool:
    """Whether the first pass has made every broadcast in the current graph explicit."""
    return state.is_explicit()


def while_implicit() -> bool:
    """Whether operands may still stretch. After our first pass, stock's rules are right again."""
    return not state.is_explicit()


class Changes:
    """A record of changes to other packages, which `revert` undoes in reverse order."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    def on_revert(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def revert(self) -> None:
        while self._undo:
            self._undo.pop()()

    def set(self, owner: object, name: str, value: object) -> None:
        """Set an attribute of a class, module, function or instance."""
        is_slot = isinstance(owner, FunctionType) and hasattr(FunctionType, name)
        old = getattr(owner, name) if is_slot else vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        self.on_revert(
            lambda: delattr(owner, name) if old is _ABSENT else setattr(owner, name, old)
        )

    def method(self, cls: type, name: str, wrapper: Callable, when: Condition = always) -> None:
        """Route a method through `wrapper(stock, self, ...)`."""
        own = vars(cls).get(name)

        @wraps(getattr(cls, name))
        def patched(instance: object, /, *args: object, **kwargs: object) -> object:
            # An inherited method is looked up late, since the base class may be patched too.
            stock = own or getattr(super(cls, type(instance)), name)
            return (partial(wrapper, stock) if when() else stock)(instance, *args, **kwargs)

        self.set(cls, name, patched)

    def function(self, function: FunctionType, wrapper: Callable, when: Condition = always) -> None:
        """Route a function through `wrapper(stock, ...)`.

        The function object stays, and its `__code__` is replaced. So the patch reaches every alias,
        closure and default argument that holds it, and it is still pickled by name.
        """
        code, closure = function.__code__, function.__closure__
        stock = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
        stock.__kwdefaults__ = function.__kwdefaults__
        vars(stock).update(vars(function))
        stock.__annotations__ = function.__annotations__
        ours = partial(wrapper, stock)
        # `_choose` returns before the call, and so adds no stack frame: PyTensor records only a few
        # frames for each variable, and the user's line must be among them.
        keywords = {**(function.__kwdefaults__ or {}), "_choose": lambda: ours if when() else stock}
        self.set(function, "__wrapped__", stock)  # `inspect` reads the signature from here.
        self.set(function, "__kwdefaults__", keywords)
        self.set(function, "__code__", _forwarding_code(code))

    def each_subclass(self, base: Any, change: Callable[[type], object]) -> None:
        """Call `change` once on every present and future subclass of `base`."""
        own_hook = vars(base).get("__init_subclass__")

        def init_subclass(cls: Any, /, **kwargs: Any) -> None:
            hook = own_hook.__get__(None, cls) if own_hook else super(base, cls).__init_subclass__
            hook(**kwargs)
            change(cls)

        found = list(base.__subclasses__())
        for cls in found:
            found += cls.__subclasses__()
        for cls in dict.fromkeys(found):
            change(cls)
        self.set(base, "__init_subclass__", classmethod(init_subclass))


def _forwarding_code(like: CodeType) -> CodeType:
    """Return code that calls what its argument `_choose` returns, with the cells of `like`."""
    cells = ", ".join(f"cell{i}" for i in range(len(like.co_freevars)))
    call = f"_choose()(*args, **kwargs) if True else [{cells}]"
    outer = eval(
        compile(f"lambda {cells}: lambda *args, _choose, **kwargs: {call}", __file__, "eval")
    )
    code = outer(*like.co_freevars).__code__
    return code.replace(
        co_name=like.co_name, co_firstlineno=_forwarding_code.__code__.co_firstlineno
    )


@dataclass(frozen=True)
class Patch:
    """One change to another package. A subclass says how it is made."""

    #: The dotted path of what changes. It is looked up only when the patch is applied.
    target: str
    replacement: Any
    #: Why the patch is needed, in one line.
    reason: str
    _: KW_ONLY
    #: The first release of the target's package that needs the patch, and the first that does not.
    since: str | None = None
    before: str | None = None
    #: Whether stock is wrong here even without run-time broadcasting.
    upstream_bug: bool = False
    #: When calls go to the replacement. Rows that only set an attribute take no condition.
    when: Condition = always

    @property
    def package(self) -> str:
        return self.target.partition(".")[0]

    @property
    def label(self) -> str:
        """What messages and the manual call the target."""
        return self.target

    def apply(self, changes: Changes) -> None:
        """Make the change if the installed release needs it, or raise `UnsupportedRelease`."""
        needed = releases.needs(self.package, self.since, self.before)
        if needed is not False:
            try:
                with releases.relying_on(self.package, f"`{self.label}`"):
                    self._make(changes)
            except releases.UnsupportedRelease:
                if needed:
                    raise

    def _make(self, changes: Changes) -> None:
        raise NotImplementedError

    def _call(self, stock: Callable, /, *args: object, **kwargs: object) -> object:
        return (partial(self.replacement, stock) if self.when() else stock)(*args, **kwargs)

    def _attribute(self) -> tuple[Any, str]:
        """Return the target's owner and its name there. The target must exist."""
        path, _, name = self.target.rpartition(".")
        owner = resolve_name(path)
        getattr(owner, name)
        return owner, name


class Function(Patch):
    """Calls of a function, under any name, go to ``replacement(stock, ...)``."""

    def _make(self, changes: Changes) -> None:
        changes.function(getattr(*self._attribute()), self.replacement, self.when)


class Method(Patch):
    """Calls of a method, which the class may inherit, go to ``replacement(stock, self, ...)``."""

    def _make(self, changes: Changes) -> None:
        changes.method(*self._attribute(), self.replacement, self.when)


@dataclass(frozen=True, kw_only=True)
class Overrides(Patch):
    """Like `Method`, for each present and future subclass that `where` accepts."""

    where: Callable[[type], bool]

    @property
    def label(self) -> str:
        return f"{self.target} in subclasses"

    def _make(self, changes: Changes) -> None:
        base, name = self._attribute()

        def cover(cls: type) -> None:
            if self.where(cls):
                changes.method(cls, name, self.replacement, self.when)

        changes.each_subclass(base, cover)


class ClassMethod(Patch):
    """Calls of a class method or a static method go to ``replacement(bound stock, ...)``."""

    def _make(self, changes: Changes) -> None:
        cls, name = self._attribute()
        changes.set(cls, name, staticmethod(partial(self._call, getattr(cls, name))))


class Attribute(Patch):
    """An attribute is set to `replacement`, which no instance binds."""

    def _make(self, changes: Changes) -> None:
        owner, name = self._attribute()
        is_method = isinstance(owner, type) and isinstance(self.replacement, FunctionType)
        value = staticmethod(self.replacement) if is_method else self.replacement
        changes.set(owner, name, value)


class NewAttribute(Attribute):
    """Like `Attribute`, for a hook that stock looks for and does not define."""

    def _attribute(self) -> tuple[Any, str]:
        path, _, name = self.target.rpartition(".")
        return resolve_name(path), name


class Derived(Patch):
    """An attribute is set to ``replacement(its stock value)``."""

    def _make(self, changes: Changes) -> None:
        owner, name = self._attribute()
        changes.set(owner, name, self.replacement(getattr(owner, name)))


@dataclass(frozen=True, kw_only=True)
class Dispatch(Patch):
    """A `singledispatch` function's entry for a class goes to ``replacement(stock, ...)``."""

    #: The dotted path of the class.
    on: str

    @property
    def label(self) -> str:
        return f"{self.target}[{self.on.removesuffix('.rv_type').rpartition('.')[2]}]"

    def _make(self, changes: Changes) -> None:
        generic, cls = getattr(*self._attribute()), resolve_name(self.on)
        stock = generic.registry[cls]
        generic.register(cls, partial(self._call, stock))
        changes.on_revert(lambda: generic.register(cls, stock))


@dataclass(frozen=True, kw_only=True)
class Rewrite(Patch):
    """A node rewrite of the target database goes to ``replacement(stock, fgraph, node, ...)``."""

    name: str

    @property
    def label(self) -> str:
        return f"{self.target}[{self.name}]"

    def _make(self, changes: Changes) -> None:
        database = getattr(*self._attribute())
        if self.name not in database:  # Looking it up would add an empty entry.
            raise KeyError(self.name)
        rewrite = database[self.name]
        changes.set(rewrite, "transform", partial(self._call, rewrite.transform))


#: Rows by the module whose import they wait for. Listing them may import that module.
Table = Mapping[str, Callable[[], Iterable[Patch]]]
