"""Joint synthesis and representation learning (Liu et al. 2022): networks, losses and training."""

import os

from prodromal.errors import require_extra

# Feature maps take hundreds of megabytes each, and mapping them 4 kB at a time costs as much as the
# convolutions. PyTorch reads this setting, which enables huge pages, at its first allocation.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

with require_extra("networks"):
    from prodromal.methods.jsrl.gan import Discriminator, Generator
    from prodromal.methods.jsrl.networks import Classifier, Jsrl

__all__ = ["Classifier", "Discriminator", "Generator", "Jsrl"]
