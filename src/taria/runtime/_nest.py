"""Tuples, lists, dicts and records of tensors: JAX's pytrees, in a form that needs no JAX."""

from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from taria.errors import ArgumentError
from taria.runtime._types import DTYPES, TensorType, dtype_name

Kind = Literal["tuple", "list", "dict", "record", "none"]


@dataclass(frozen=True)
class Nest:
    """A container, with its items in the order in which the compiled function takes them."""

    kind: Kind
    items: tuple[tuple[Any, "Nest | TensorType"], ...]

    def __str__(self) -> str:
        if self.kind == "none":
            return "None"
        if self.kind in ("dict", "record"):
            return "{" + ", ".join(f"{key}: {item}" for key, item in self.items) + "}"
        return "(" + ", ".join(str(item) for _, item in self.items) + ")"


Tree = Nest | TensorType


def leaves(tree: Tree) -> list[TensorType]:
    if isinstance(tree, TensorType):
        return [tree]
    return [leaf for _, item in tree.items for leaf in leaves(item)]


def map_leaves(tree: Tree, convert: Callable[[TensorType], TensorType]) -> Tree:
    if isinstance(tree, TensorType):
        return convert(tree)
    return Nest(tree.kind, tuple((key, map_leaves(item, convert)) for key, item in tree.items))


def flatten(tree: Tree, value: Any, label: str) -> Iterator[tuple[str, TensorType, Any]]:
    """Pair each tensor of `tree` with its part of `value`, and a name for it in errors."""
    if isinstance(tree, TensorType):
        yield label, tree, value
        return
    keys = [key for key, _ in tree.items]
    match tree.kind:
        case "none":
            fits = value is None
        case "record":
            fits = all(hasattr(value, key) for key in keys)
        case "dict":
            fits = isinstance(value, Mapping) and set(value) == set(keys)
        case _:
            fits = isinstance(value, tuple | list) and len(value) == len(keys)
    if not fits:
        raise ArgumentError(f"{label} must have the form {tree}, and this {_form(value)} has not")
    for key, item in tree.items:
        if tree.kind == "record":
            yield from flatten(item, getattr(value, key), f"{label}.{key}")
        else:
            yield from flatten(item, value[key], f"{label}[{key!r}]")


def _form(value: Any) -> str:
    return type(value).__name__ + (f" of {list(value)}" if isinstance(value, Mapping) else "")


def unflatten(tree: Tree, arrays: Iterator[Any]) -> Any:
    if isinstance(tree, TensorType):
        return next(arrays)
    items = {key: unflatten(item, arrays) for key, item in tree.items}
    match tree.kind:
        case "tuple":
            return tuple(items.values())
        case "list":
            return list(items.values())
        case "dict":
            return items
        case "record":
            return namedtuple("Result", items, rename=True)(*items.values())
        case "none":
            return None


def to_json(tree: Tree) -> dict[str, Any]:
    if isinstance(tree, TensorType):
        return {"dtype": dtype_name(tree.dtype), "shape": list(tree.shape)}
    return {"kind": tree.kind, "items": [[key, to_json(item)] for key, item in tree.items]}


def from_json(data: dict[str, Any]) -> Tree:
    if "dtype" in data:
        return TensorType(DTYPES[data["dtype"]], tuple(data["shape"]))
    return Nest(data["kind"], tuple((key, from_json(item)) for key, item in data["items"]))
