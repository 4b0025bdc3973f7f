"""PyTorch policies that build a distribution."""

import numpy as np
import pytest
from round_trips import assert_inverts_and_proves
from torch_graphs import Model, assert_same, nn, torch

import fastinv as fi
from fastinv._graph._network import is_chain

pytestmark = pytest.mark.any_path
D = torch.distributions
STATES = np.random.default_rng(0).uniform(-2, 2, (20, 3))


def policy(formula):
    """Of two heads, `a` and `b`. The second is large enough for its exponential to underflow on some probes."""
    torch.manual_seed(0)
    head = eval(f"lambda a, b: ({formula})")
    return Model(
        lambda x, body, a, b: head(a(body(x).relu()), 8 * b(body(x).relu())),
        nn.Linear(3, 8),
        nn.Linear(8, 3),
        nn.Linear(8, 3),
    )


def squashed(a, b):
    transforms = [D.TanhTransform(cache_size=1), D.AffineTransform(1, 2)]
    return D.TransformedDistribution(D.Independent(D.Normal(a, b.exp()), 1), transforms)


@pytest.mark.parametrize(
    ("formula", "meaning"),
    [
        ("D.Normal(a, b.exp(), validate_args=True).mean", "a"),
        ("D.Independent(D.Normal(a, b.exp()), 1).mode.tanh()", "a.tanh()"),
        ("D.Normal(a, b.sigmoid() + 1).log_prob(a * 2)", None),
        ("D.Normal(a, b.sigmoid() + 1).entropy()", None),
        ("D.Categorical(logits=a).probs", "a.softmax(1)"),
        ("D.Categorical(logits=a).logits", "a.log_softmax(1)"),
        ("D.Categorical(a.softmax(1)).probs", "a.softmax(1)"),
        ("D.Categorical(logits=a).entropy()", None),
        ("D.Normal(a, b.exp())", "a"),
        ("D.Cauchy(a, 1.0)", "a"),
        ("D.MultivariateNormal(a, torch.diag_embed(b.sigmoid() + 1))", "a"),
        ("D.LogNormal(a, 0.5)", "(a + 0.125).exp()"),
        ("D.Beta(1 + a * a, 1 + b * b)", "(1 + a * a) / (2 + a * a + b * b)"),
        ("squashed(a, b)", "1 + 2 * a.tanh()"),
        ("D.Categorical(logits=a)", "a.softmax(1)"),
        ("D.Independent(D.OneHotCategorical(logits=a[:, None]), 1)", "a.softmax(1)"),
        ("D.Bernoulli(logits=a), b[:, 0]", "a.sigmoid(), b[:, 0]"),
        ("D.MixtureSameFamily(D.Categorical(logits=a), D.Normal(b, 1))", "(a.softmax(1) * b).sum(1)"),
    ],
)
def test_a_policy_gives_what_it_would_without_exploring(formula, meaning):
    net, plain = fi.load(policy(formula)), policy(meaning or formula)
    assert_same(net, plain, (3,))

    def predict(rows):
        parts = torch.utils._pytree.tree_leaves(plain(torch.tensor(rows)))
        return np.hstack([part.detach().reshape(len(rows), -1) for part in parts])

    assert_inverts_and_proves(net, predict, STATES)


def test_a_categorical_policy_is_a_chain_that_ends_in_a_softmax():
    assert repr(fi.load(policy("D.Categorical(logits=a)"))) == "<Network 3-8-3: relu, softmax>"
    assert is_chain(fi.load(policy("D.Normal(a, b.exp())")))


def test_the_policy_still_validates_afterwards():
    fi.load(policy("D.Normal(a, b.exp())"))
    with pytest.raises(ValueError, match="scale"):
        D.Normal(0.0, -1.0)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("D.Normal(a, b.exp()).sample()", "random numbers; in place of a sample"),
        ("squashed(a, b).rsample()", "random numbers; in place of a sample"),
        ("D.Categorical(logits=a).sample()", "random numbers; in place of a sample"),
        ("D.Bernoulli(logits=a).sample()", "random numbers.*in place of a sample"),
        ("D.Categorical(logits=a).mode", "jump; return the scores or the probabilities"),
    ],
)
@pytest.mark.parametrize("example", [None, torch.ones(2, 3)], ids=["found", "shown"])
def test_a_choice_of_action_is_refused(formula, message, example):
    with pytest.raises(ValueError, match=message):
        fi.load(policy(formula), example=example)
