import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, KFold

from hierjax.estimators import HierarchicalClassifier, hierarchical_scorer


@pytest.mark.slow
def test_a_dict_of_scorers_is_given_the_sample_weights():
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(60, 3)), rng.choice(["cat", "dog"], 60), rng.random(60)
    scoring = {name: hierarchical_scorer(name) for name in ("accuracy", "distance@1")}
    folds = [next(KFold(2).split(X))]
    model = HierarchicalClassifier({"pet": ["cat", "dog"]}, hidden_layer_sizes=(), random_state=0)
    search = GridSearchCV(model, {}, scoring=scoring, refit=False, cv=folds)
    search.fit(X, y, sample_weight=weights)
    train, test = folds[0]
    is_right = (
        model.fit(X[train], y[train], sample_weight=weights[train]).predict(X[test]) == y[test]
    )
    expected = np.average(is_right, weights=weights[test])
    np.testing.assert_allclose(search.cv_results_["mean_test_accuracy"], expected)
