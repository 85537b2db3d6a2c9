import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fitjax.sklearn import Classifier, Regressor


@parametrize_with_checks([Classifier(), Regressor()])
@pytest.mark.slow
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_a_search_in_a_pipeline_compiles_for_its_first_fit_alone(binary, compilations):
    pipeline = make_pipeline(StandardScaler(), Classifier(learning_rate=0.02, l2=1.0, epochs=20))
    GridSearchCV(pipeline, {}, cv=2, refit=False).fit(*binary)
    compilations.clear()
    search = GridSearchCV(pipeline, {"classifier__l2": [1e-3, 0.1, 10]}, cv=2, refit=False)
    assert search.fit(*binary).best_params_["classifier__l2"] < 10
    assert not compilations


@pytest.mark.slow
def test_frames_keep_their_categories_and_a_fitted_estimator_travels(binary):
    frame = pd.DataFrame({"a": binary[0][:, 0], "kind": np.where(binary[1], "u", "v")})
    labels = np.where(binary[1], "hit", "miss")
    estimator = clone(Classifier(learning_rate=0.05).set_params(model__hidden=(3,))).fit(
        frame, labels
    )
    assert estimator.run_.params["Dense_0"]["kernel"].shape == (3, 3)
    (elsewhere,) = joblib.Parallel(2)([joblib.delayed(estimator.predict)(frame)])
    assert_array_equal(elsewhere, labels)
