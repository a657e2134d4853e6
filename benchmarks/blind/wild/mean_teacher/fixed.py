"""Semi-supervised training for a set number of iterations."""
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Crops(Dataset):
    def __len__(self):
        return 50_000

    def __getitem__(self, index):
        generator = torch.Generator().manual_seed(index)
        return torch.rand(3, 64, 64, generator=generator)


def repeat(loader):
    while True:
        yield from loader


model = nn.Sequential(nn.Conv2d(3, 16, 3, stride=2), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(64, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
images, labels = torch.rand(16, 3, 64, 64), torch.randint(10, (16,))
unlabelled = repeat(DataLoader(Crops(), batch_size=8, shuffle=True))

for iteration in range(600):
    crops = next(unlabelled)
    with torch.no_grad():
        guesses = model(crops).softmax(1)
    loss = nn.functional.cross_entropy(model(images), labels)
    loss = loss + nn.functional.mse_loss(model(crops.flip(3)).softmax(1), guesses)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(loss.item())
