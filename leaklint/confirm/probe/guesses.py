"""Small arguments that a function might accept, as source text for the snippet."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

_LAYER = "torch.nn.Linear(4, 4)"
#: The first pattern that matches a parameter's annotation, or else its name, gives its guesses.
_BY_ANNOTATION = [
    (r"^bool", ["False", "True"]),
    (r"^int", ["4", "1"]),
    (r"^float", ["0.5", "2.0"]),
    (r"^str", ['"a"']),
    (r"^(list|tuple|sequence|iterable)\[int", ["(4, 4)"]),
    (r"^(list|tuple|sequence|iterable)\[.*tensor", ["[{tensor}, {tensor}]"]),
    (r"^(dict|mapping)", ["{{}}"]),
    (r"^callable", ["lambda *args: args[0]"]),
    (r"tensor", ["{tensor}"]),
    (r"optimizer", [f"torch.optim.SGD({_LAYER}.parameters(), lr=0.1)"]),
    (r"module|linear", [_LAYER]),
]
_BY_NAME = [
    (r"kernel", ["3", "1"]),
    (r"(^|_)(shape|sizes|dims)$", ["(4, 4)", "4"]),
    (
        r"^(n|num|d|k)(_|$)|dim|size|chan|feat(ures)?$|width|depth|hidden|len|steps|heads|vocab",
        ["4", "{tensor}"],
    ),
    (r"model|module|layer|net|encoder|decoder|synapse|backbone", [_LAYER]),
    (r"^opt", [f"torch.optim.SGD({_LAYER}.parameters(), lr=0.1)"]),
    (r"params|parameters", [f"list({_LAYER}.parameters())"]),
    (r"^(fn|func|f)$|_(fn|func)$", ["lambda *args: args[0]"]),
    (r"name|key|tag", ['"a"']),
    (r"device", ['"{device}"']),
    (r"idx|index|epoch|step", ["0"]),
    (r"loader|batches|dataset", ["[{tensor}] * 2", "[({tensor}, {tensor})] * 2"]),
    (r"^batch$", ["({tensor}, {tensor})", "{tensor}"]),
]
_CONSTRUCTOR_DEFAULT = ["0.5", "4", "{tensor}", _LAYER, "2.0", "True"]
_CALL_DEFAULT = ["{tensor}", "4", "0.5", _LAYER]
_MAX_COMBINATIONS = 30


def argument_lists(
    function: Any, tensors: Sequence[str], options: Mapping[str, Sequence[str]], device: str
) -> Iterator[str]:
    """Likeliest first. `options` are values that the flagged code tests its parameters for."""
    parameters = _parameters(function)
    required = [p for p in parameters if p.default is p.empty]
    fallback = _CONSTRUCTOR_DEFAULT if inspect.isclass(function) else _CALL_DEFAULT
    choices = [[*options.get(p.name, ()), *_guesses(p, fallback)] for p in required]
    optional = [p.name for p in parameters if p not in required]
    extras = [[], *([f"{name}={v}"] for name in optional for v in options.get(name, ()))]
    for picked in itertools.islice(_combinations(choices), _MAX_COMBINATIONS):
        named = [
            value if parameter.kind is parameter.POSITIONAL_ONLY else f"{parameter.name}={value}"
            for parameter, value in zip(required, picked)  # noqa: B905
        ]
        for tensor in tensors if any("{tensor}" in value for value in picked) else [""]:
            filled = [v.replace("{tensor}", tensor).replace("{device}", device) for v in named]
            yield from (", ".join([*filled, *extra]).replace("{{}}", "{}") for extra in extras)


def input_tensors(instance: Any, device: str, with_graph: bool) -> list[str]:
    """Tensors that might suit an object, going by the sizes of its layers."""
    shapes: list[tuple[int, ...]] = []
    tokens = []
    where = "" if device == "cpu" else f', device="{device}"'
    layers = instance.modules() if isinstance(instance, torch.nn.Module) else _layers_of(instance)
    for layer in itertools.islice(layers, 50):
        if isinstance(layer, torch.nn.Embedding):
            tokens = [f"torch.zeros(4, 4, dtype=torch.long{where})"]
        elif isinstance(layer, torch.nn.modules.conv._ConvNd):
            shapes.append(
                (4, layer.in_channels, *[32 // len(layer.kernel_size)] * len(layer.kernel_size))
            )
        else:
            sizes = (
                getattr(layer, name, None) for name in ("in_features", "input_size", "embed_dim")
            )
            shapes += [shape for s in sizes if isinstance(s, int) for shape in ((4, s), (4, 4, s))]
    shapes = [*shapes[:3], (4, 4), (4, 4, 4), (4, 4, 8, 8), (4, 3, 16, 16), (4,)]
    flag = ", requires_grad=True" if with_graph else ""
    made = [
        f"torch.rand({', '.join(map(str, shape))}{where}{flag})" for shape in dict.fromkeys(shapes)
    ]
    return [*tokens, *(f"{tensor} * 1" if with_graph else tensor for tensor in made)]


def _layers_of(instance: Any) -> Iterator[Any]:
    for value in getattr(instance, "__dict__", {}).values():
        if isinstance(value, torch.nn.Module):
            yield from value.modules()


def _parameters(function: Any) -> list[inspect.Parameter]:
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _guesses(parameter: inspect.Parameter, fallback: list[str]) -> list[str]:
    annotation = parameter.annotation
    written = annotation.__name__ if type(annotation) is type else str(annotation)
    written = re.sub(r"typing\.|optional\[|union\[|collections\.abc\.", "", written.lower())
    by_name = next((g for p, g in _BY_NAME if re.search(p, parameter.name.lower())), [])
    for pattern, guesses in _BY_ANNOTATION if annotation is not parameter.empty else ():
        if re.search(pattern, written):
            return ["3", "1"] if "kernel" in parameter.name else guesses
    return list(dict.fromkeys([*by_name, *fallback]))


def _combinations(choices: list[list[str]]) -> Iterator[tuple[str, ...]]:
    """Each one's first choice; then all of them moved on together; then one at a time."""
    first = tuple(options[0] for options in choices)
    together = (tuple(o[min(rank, len(o) - 1)] for o in choices) for rank in range(1, 4))
    singly = (
        (*first[:index], option, *first[index + 1 :])
        for index, options in enumerate(choices)
        for option in options[1:]
    )
    return iter(dict.fromkeys([first, *together, *singly]))
