"""Phi vertices stand for exactly their bindings, and are shared."""

from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from leaklint.analysis.core.merges import FEW, Merge, Merger
from leaklint.program.program import Program


def bindings(count):
    return [SimpleNamespace(id=number, scope=None, module=None) for number in range(count)]


def leaves(node):
    if isinstance(node, Merge):
        return [leaf for part in node.parts for leaf in leaves(part)]
    return [node.id]


@given(st.lists(st.sets(st.integers(0, 199)), max_size=4))
def test_a_merge_has_each_of_its_bindings_once(subsets):
    merger = Merger(bindings(200))
    for subset in subsets:
        merged = merger.merged(sum(1 << number for number in subset))
        assert sorted(leaf for node in merged for leaf in leaves(node)) == sorted(subset)
        assert len(merged) == (len(subset) if len(subset) <= FEW else 1)


def test_a_few_come_latest_first():
    assert [node.id for node in Merger(bindings(4)).merged(0b1011)] == [3, 1, 0]


def test_growing_subsets_share_their_parts():
    """As after each of a thousand `if`s that assign one variable: half a million edges, unshared."""
    count = 1000
    merger = Merger(bindings(count))
    pending = [merger.merged((1 << size) - 1)[0] for size in range(FEW + 1, count + 1)]
    seen = set()
    for node in pending:
        if isinstance(node, Merge) and node not in seen:
            seen.add(node)
            pending += node.parts
    assert len(pending) < 20 * count
    assert merger.merged((1 << count) - 1) == merger.merged((1 << count) - 1)


def test_a_merge_has_the_place_of_its_first_binding(workspace):
    program = Program()
    module = program.load(workspace.write("a.py", "first = 1\nsecond = 2\n"))
    first, second = module.bindings["first"] + module.bindings["second"]
    assert program.span(Merge((second, first))) == program.span(second)
