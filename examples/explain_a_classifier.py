"""Explains a classifier by the nearest plausible input that changes its decision.

Data: Breast Cancer Wisconsin (Diagnostic), by W. Wolberg, O. Mangasarian and N. Street, from scikit-learn's copy. The
answers say what the model responds to, not what would change a patient's health.
"""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastinv as fi

cases = load_breast_cancer(as_frame=True)
X, y = cases.data, cases.target_names[cases.target]
mlp = MLPClassifier((16,), activation="tanh", solver="lbfgs", alpha=3, max_iter=2000, random_state=0)
model = make_pipeline(StandardScaler(), mlp).fit(X, y)
net = fi.load(model, data=X)
other_class = fi.probability(np.where(model.predict(X) == "benign", "malignant", "benign"), at_least=0.6)

# The Mahalanobis metric keeps the measurements consistent: a radius does not grow without its area.
plausible = fi.invert(net, other_class, near=X, metric="mahalanobis")
few = fi.invert(net, other_class, near=X, max_changes=3)
row = int(np.argsort(plausible.cost)[len(X) // 10])
print(f"Case {row} is called {model.predict(X)[row]}. The nearest plausible case that is not:")
print(plausible.changes(row), f"\nWith at most three changes, which suffice for {few.success.mean():.0%} of cases:")
print(few.changes(row))

assert plausible.success.all() and np.all(model.predict(plausible.to_frame()[X.columns]) != model.predict(X))
assert np.all(np.count_nonzero(few.x != X.to_numpy(), axis=1) <= 3) and few.success[row]
