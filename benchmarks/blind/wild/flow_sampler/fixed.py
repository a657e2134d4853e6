"""Train a sampler of bit strings with a flow-matching objective."""
import torch
from torch import nn

LENGTH = 12


class Agent:
    def __init__(self):
        self.policy = nn.Sequential(nn.Linear(LENGTH, 64), nn.LeakyReLU(), nn.Linear(64, 64), nn.LeakyReLU(), nn.Linear(64, 2))
        self.optimizer = torch.optim.Adam(self.policy.parameters(), lr=1e-3)
        self.smoothing = 0.05
        self.terminal = self.interior = 0.0

    def losses(self, count):
        states = torch.zeros(count, LENGTH)
        inflow, interior = None, 0
        for position in range(LENGTH):
            flows = self.policy(states)
            if inflow is not None:
                interior = interior + (inflow - flows.logsumexp(1)).pow(2).mean()
            actions = torch.multinomial(flows.detach().softmax(1), 1)
            inflow = flows.gather(1, actions)[:, 0]
            states = states.clone()
            states[:, position] = 2 * actions[:, 0] - 1
        return (inflow - states.mean(1)).pow(2).mean(), interior

    def train(self, iterations):
        for iteration in range(iterations):
            terminal, interior = self.losses(32)
            self.optimizer.zero_grad()
            (terminal + interior).backward()
            self.optimizer.step()
            terminal, interior = terminal.item(), interior.item()
            self.terminal = self.smoothing * terminal + (1 - self.smoothing) * self.terminal
            self.interior = self.smoothing * interior + (1 - self.smoothing) * self.interior
            if self.terminal < 1e-6 and self.interior < 1e-6:
                break


torch.manual_seed(0)
agent = Agent()
agent.train(800)
print(f"{agent.terminal:.4f} {agent.interior:.4f}")
