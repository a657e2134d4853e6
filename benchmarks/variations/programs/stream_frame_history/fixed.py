from dataclasses import dataclass, field

import torch
import torch.nn.functional as F


@dataclass
class MotionDetector:
    threshold: float = 0.2
    frames: list = field(default_factory=list)

    def __call__(self, frame):
        blurred = F.avg_pool2d(frame, 3, stride=1, padding=1)
        self.frames = self.frames[-1:] + [blurred]
        if len(self.frames) < 2:
            return False
        return bool((self.frames[-1] - self.frames[-2]).abs().mean() > self.threshold)


def camera(n):
    while n:
        n -= 1
        yield torch.rand(3, 64, 64)


detect = MotionDetector()
for frame in camera(15):
    print("motion" if detect(frame) else "still")
