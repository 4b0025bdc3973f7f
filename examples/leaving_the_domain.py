"""How often does a perturbed target leave the closed form's domain? It depends on the smallest singular value.

The last layer of a 16-8-8 tanh network is given singular values in equal ratios. Its spread, the largest over the
smallest, predicts the share only along a row or a column on which one of the two is fixed.
"""

import numpy as np
from scipy.stats import ortho_group

import fastinv as fi

SPREADS, SMALLEST = (1, 10, 100, 1000), (1, 0.1, 0.03, 0.01, 0.003)
random = np.random.default_rng(0)
first, (left, right) = random.normal(0, 0.25, (8, 16)), ortho_group.rvs(8, 2, random)
x, errors = random.normal(0, 0.5, (20_000, 16)), random.normal(0, 0.01, (20_000, 8))


def share_that_leaves(smallest, spread):
    last = left * np.geomspace(smallest * spread, smallest, 8) @ right
    net = fi.Network.from_arrays([first, last], None, ["tanh", "identity"])
    return np.mean(fi.invert(net, net(x) + errors, method="closed_form").status == fi.Status.OUT_OF_DOMAIN)


shares = np.array([[share_that_leaves(smallest, spread) for spread in SPREADS] for smallest in SMALLEST])
print("Targets that leave the domain after an error of 0.01\nsmallest  " + "".join(f"  spread {s:<4}" for s in SPREADS))
for smallest, row in zip(SMALLEST, shares, strict=True):
    print(f"{smallest:<8}" + "".join(f"{share:13.1%}" for share in row))

assert shares[0].max() < 0.001 and shares[-1].min() > 0.5, "a wide spread is harmless, and a narrow one is no safeguard"
