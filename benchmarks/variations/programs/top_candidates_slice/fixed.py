import torch


class Recommender:
    def __init__(self, n_users, n_items, dim=8):
        self.users = torch.randn(n_users, dim)
        self.items = torch.randn(n_items, dim)

    def top(self, user, k=5):
        ranking = torch.argsort(self.items @ self.users[user], descending=True)
        return ranking[:k].clone()


def recommend_all(recommender):
    picks = {}
    for user in range(len(recommender.users)):
        picks[user] = recommender.top(user)
    return picks


print(torch.stack(list(recommend_all(Recommender(15, 12_000)).values())).unique().numel())
