"""The text from which a program's hash is made. Stored baselines are compared by that hash."""

from dataclasses import MISSING, dataclass, field, fields
from functools import cache, cached_property
from typing import Any, ClassVar, dataclass_transform


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Content:
    """A part of a program. Each subclass is a frozen dataclass, so no field escapes the hash."""

    stored_as: ClassVar[str]

    def __init_subclass__(cls, stored_as: str | None = None) -> None:
        """The hash uses `stored_as` and not the class's name, so that a class can be renamed."""
        dataclass(frozen=True)(cls)
        if stored_as:
            cls.stored_as = stored_as

    @cached_property
    def content(self) -> str:
        if "stored_as" not in vars(type(self)):
            raise TypeError(f"{type(self).__name__} pins no name for the hash; give it stored_as=")
        given = ", ".join(f"({name!r}, {text})" for name, text in sorted(self._hashed().items()))
        return f"({self.stored_as!r}, [{given}])"

    @classmethod
    @cache
    def compared(cls: Any) -> dict[str, object]:
        """The fields that are its content, with their defaults."""
        return {each.name: each.default for each in fields(cls) if each.compare}

    def __getstate__(self) -> dict[str, object]:
        """Rank 0 sends the plan to all, without what is cached and can be worked out again."""
        kind: Any = type(self)
        return {each.name: getattr(self, each.name) for each in fields(kind)}

    def _hashed(self) -> dict[str, str]:
        """Fields at their default are left out, so that a new field changes no stored hash."""
        values = vars(self)
        return {
            name: _text(values[name])
            for name, default in self.compared().items()
            if default is MISSING or values[name] != default
        }


def _text(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_text, value))}]"
    return value.content if isinstance(value, Content) else repr(value)
