"""The context list is trimmed to its last frames after every append."""

from dataclasses import dataclass, field

import torch


@dataclass
class FrameStack:
    depth: int = 3
    frames: list = field(default_factory=list)

    def push(self, frame):
        self.frames.append(frame.float() / 255)
        del self.frames[: -self.depth]
        return torch.stack(self.frames)


stack = FrameStack()
for t in range(16):
    print(stack.push(torch.randint(256, (84, 84))).mean().item())
