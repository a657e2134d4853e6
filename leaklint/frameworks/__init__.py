"""What libraries do, as tables: one module for each."""

#: Packages that a table describes, or that hold no tensors. Their source is never read.
DESCRIBED_PACKAGES = frozenset(
    """torch numpy scipy pandas sklearn matplotlib PIL cv2 tqdm yaml pytest typing_extensions
    tensorflow jax""".split()
)


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def within(prefix: str, text: str) -> frozenset[str]:
    """Dotted names that share a prefix."""
    return frozenset(f"{prefix}.{name}" for name in text.split())
