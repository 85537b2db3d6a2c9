"""scikit-learn's models at their defaults, on the columns that a fitjax run used."""

from sklearn import compose, ensemble, impute, pipeline, preprocessing
from sklearn.linear_model import LogisticRegression, Ridge


def linear_model(data, results):
    scaled = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return pipeline.make_pipeline(
        compose.make_column_transformer(
            (scaled, _numbers(results)), (one_hot, results["categories"])
        ),
        LogisticRegression(max_iter=1000) if data.task.classes else Ridge(),
    )


def boosted_trees(data, results):
    """With the trees' own handling of categories and missing values."""
    categories = results["categories"]
    codes = preprocessing.OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=-1, max_categories=255
    )
    kind = (
        ensemble.HistGradientBoostingClassifier
        if data.task.classes
        else ensemble.HistGradientBoostingRegressor
    )
    return pipeline.make_pipeline(
        compose.make_column_transformer((codes, categories), ("passthrough", _numbers(results))),
        kind(categorical_features=list(range(len(categories))) or None, random_state=0),
    )


def _numbers(results):
    return [name for name in results["features"] if name not in results["categories"]]
