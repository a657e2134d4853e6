"""Programs that need what a careless fix would take away. No fix, safe or not, may change them."""

import textwrap

import pytest
from test_fix_results import behaviour

from leaklint import check
from leaklint.cli.main import main

START = """\
import dataclasses, types, torch
from torch import nn
net = nn.Linear(3, 3)
data = [torch.randn(2, 3) for _ in range(4)]
"""
PAIR = """\
class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(3, 3), nn.Linear(3, 3)
    def forward(self, x):
        return self.left(x), self.right(x)
pair, seen = Pair(), []
for x in data:
    seen.append(pair(x))
print(len(seen))
"""
#: Correct code: a later backward pass needs each graph, by a way that is easy to overlook.
NEEDED = {
    "backward as a value": """
        total = 0
        for x in data:
            total += net(x).sum()
        for action in [total.backward]:
            action()
        """,
    "backward mapped": """
        parts = []
        for x in data:
            parts.append(net(x).sum())
        list(map(torch.Tensor.backward, parts))
        """,
    "getattr by a listed name": """
        class Terms:
            def __init__(self):
                self.fit = 0
        terms = Terms()
        for x in data:
            terms.fit += net(x).sum()
        sum(getattr(terms, name) for name in ["fit"]).backward()
        """,
    "fields": """
        @dataclasses.dataclass
        class Episode:
            scores: list = dataclasses.field(default_factory=list)
            def total(self):
                return sum(sum(getattr(self, f.name)) for f in dataclasses.fields(self))
        episode = Episode()
        for x in data:
            episode.scores.append(net(x).sum())
        episode.total().backward()
        """,
    "vars": """
        terms = types.SimpleNamespace(fit=0)
        for x in data:
            terms.fit += net(x).sum()
        sum(vars(terms).values()).backward()
        """,
    "setattr resets": """
        class Penalised(nn.Linear):
            def __init__(self):
                super().__init__(3, 3)
                self.cost = 0
            def forward(self, x):
                y = self.weight * x[0]
                self.cost += y.abs().sum()
                return y
        layer = Penalised()
        for x in data:
            (layer(x).sum() + getattr(layer, "cost")).backward()
            setattr(layer, "cost", 0)
        """,
}
#: These do leak.
LEAKING = {
    "trained inside a Sequential": PAIR + "sum(nn.Sequential(net, pair)(data[0])).sum().backward()",
    "trained through a checkpoint": PAIR
    + "from torch.utils.checkpoint import checkpoint\n"
    + "checkpoint(pair, data[0], use_reentrant=False)[0].sum().backward()",
    "retained gradients": """
        kept = []
        for x in data:
            y = net(x)
            y.retain_grad()
            kept.append(y)
            y.sum().backward()
        print(sum(y.grad.sum().item() for y in kept))
        """,
    "a list that goes round in a circle": """
        def ping(log, turns):
            for x in data:
                loss = net(x).sum()
                loss.backward()
                log.append(loss)
            if turns:
                pong(log, turns - 1)
        def pong(log, turns):
            ping(log, turns)
        losses = []
        ping(losses, 1)
        print(float(sum(losses)))
        """,
    "identity": """
        scores = []
        for x in data:
            last = net(x).sum()
            scores.append(last)
        print([i for i, score in enumerate(scores) if score is last])
        """,
    "an alias is added to": """
        log = []
        for x in data:
            loss = fit = nn.functional.mse_loss(net(x), x)
            log.append(fit)
            loss += 1
            loss.backward()
        print(float(sum(log)))
        """,
    "training through a table": """
        def adapt(x):
            net(x).sum().backward()
        actions, state = {"adapt": adapt}, torch.ones(3)
        for x in data:
            actions["adapt"](x)
            state = state + net(state)
        print(state.sum().item())
        """,
    "a table of methods is handed out": """
        class Steps(nn.Linear):
            def __init__(self):
                super().__init__(3, 3)
                self.table = {"twice": self.twice}
            def twice(self, x):
                return 2 * x
        def extend(table):
            table["negate"] = torch.neg
        for x in data:
            steps = Steps()
            extend(steps.table)
            print(len(steps.table))
        """,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*NEEDED, *LEAKING])
def test_results_stay(name, workspace, monkeypatch):
    path = workspace.write("main.py", START + textwrap.dedent((NEEDED | LEAKING)[name]) + "\n")
    before = behaviour(path, monkeypatch)
    report = check([path], isolated=True)
    assert (bool(report.findings), report.errors) == (name in LEAKING, [])
    main(["--isolated", "--fix", "--unsafe-fixes", str(path)])
    assert behaviour(path, monkeypatch) == before


def test_a_gradient_that_another_file_differentiates_keeps_its_graph(workspace):
    path = workspace.write(
        "main.py",
        START + "import outer\nfor p in net.parameters():\n    p.grad = p.grad + 0.1 * p\n",
    )
    assert [bool(f.fix) for f in check([path], isolated=True).findings] == [True]
    workspace.write("outer.py", "def meta(p):\n    (p - p.grad).sum().backward()\n")
    assert [bool(f.fix) for f in check([path], isolated=True).findings] == [False]
