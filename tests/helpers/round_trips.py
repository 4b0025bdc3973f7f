"""What any imported network must allow: an inversion, and a proof."""

import numpy as np

import fastinv as fi


def assert_inverts_and_proves(net, predict, rows, tol=1e-4):
    """In the box of these rows. The model itself confirms the answers, and samples show what is out of reach."""
    low, high = rows.min(axis=0), rows.max(axis=0)
    targets = np.reshape(predict(rows[:4]), (4, -1))
    found = fi.invert(net, targets, bounds=(low, high), tol=tol)
    assert found.success.all()
    np.testing.assert_allclose(np.reshape(predict(found.x), (4, -1)), targets, rtol=0, atol=2 * tol)

    samples = net(np.random.default_rng(0).uniform(low, high, (4000, len(low))))
    k = np.ptp(samples, axis=0).argmax()
    beyond = np.full(net.n_outputs, -np.inf)
    beyond[k] = samples[:, k].max() + 0.2 * np.ptp(samples[:, k])
    assert fi.invert(net, fi.at_least(beyond), bounds=(low, high), proof_budget=20_000).status == fi.Status.UNREACHABLE
