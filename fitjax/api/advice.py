"""What to run next."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from fitjax.analysis.diagnosis import Diagnosis
from fitjax.api.call import Call
from fitjax.api.problem import USUAL_SHARE, Problem, Setting
from fitjax.api.remedies import in_recipe
from fitjax.api.space import USUALLY_SEARCHED
from fitjax.config import NO_STOPPING
from fitjax.models import network

SEARCHES = ("compare", "tune")


def advised(diagnosis: Diagnosis, problem: Problem, setting: Setting) -> Diagnosis:
    """The diagnosis, which has its checks, with advice that starts from the best `setting`."""
    call, telltales = problem.call, list(diagnosis.measures.get("telltales", ()))[:3]
    if 0 < len(telltales) < len(problem.examples.layout.schema.features):
        dropped = call.options.get("drop", ())
        dropped = [dropped] if isinstance(dropped, str | int) else list(dropped)
        advice = "First make sure that the column is fair. If it is not, leave it out:"
        then = call.then(drop=[*dropped, *telltales])
    else:
        found, chosen = diagnosis.winner or diagnosis, _chosen(problem, setting)
        advice, then = _for_training(found, call, chosen, setting) or _for_fit(
            found, call, chosen, setting
        )
    return dataclasses.replace(diagnosis, advice=advice, command=str(then))


def _chosen(problem: Problem, setting: Setting) -> Call:
    """A call that trains just this setting, whichever study chose it."""
    given, call = problem.setting({}), problem.call
    changes = _differing(setting.recipe.flat(), given.recipe.flat())
    fields = _differing(
        network.fields(setting.network.source), network.fields(given.network.source)
    )
    changes |= {f"model.{name}": value for name, value in fields.items()}
    if call.command in SEARCHES:  # these have defaults of their own, and rows to keep locked
        changes["epochs"] = setting.recipe.epochs
        changes |= {"schedule": "cosine"} if setting.recipe.schedule == "cosine" else {}
        changes |= {} if {"test", "split"} & call.options.keys() else {"test": USUAL_SHARE}
    return call.then("cv", **changes) if changes or call.command in ("sweep", "curve") else call


def _differing(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in ours.items() if value != theirs.get(name)}


def _for_training(
    found: Diagnosis, call: Call, chosen: Call, setting: Setting
) -> tuple[str, Call] | None:
    """Advice where training itself went wrong, or ended too soon."""
    recipe, cut_by = setting.recipe, found.measures.get("cut_by")
    assert recipe.epochs is not None

    def again(**changes: Any) -> Call:
        is_searched = changes.keys() & call.options.get("space", {}).keys()
        return (call if call.command in SEARCHES and not is_searched else chosen).then(**changes)

    if found.reason == "unstable" and recipe.dropout:
        advice = "Dropout can shift a model's outputs. See how much of it helps:"
        return advice, chosen.without("dropout").then("curve", over="dropout")
    if found.verdict == "diverged" or found.reason == "unstable":
        return "Lower the rate:", again(learning_rate=float(f"{recipe.learning_rate / 10:.2g}"))
    if cut_by and found.verdict in ("underfit", "still_improving", "inconclusive"):
        return f"Let it train on, without the {cut_by}:", again().without(cut_by)
    if found.reason == "statistics" and recipe.patience and not recipe.stop_rule:
        return "Train for longer:", again(epochs=3 * recipe.epochs, patience=3 * recipe.patience)
    if found.reason in ("gain", "statistics"):
        return "Train for longer:", again(epochs=3 * recipe.epochs)
    return None


def _for_fit(found: Diagnosis, call: Call, chosen: Call, setting: Setting) -> tuple[str, Call]:
    is_search, is_learning_curve = (
        call.command in SEARCHES,
        call.command == "curve" and call.options.get("over", "rows") == "rows",
    )
    # These choose how to stop for themselves, so they are never told not to.
    stopping = (call if is_search else chosen).without(*NO_STOPPING)
    if stopping.options.get("validation", 0) is None:
        stopping = stopping.without("validation")
    compare, tune = stopping.then("compare"), stopping.then("tune").without(*USUALLY_SEARCHED)
    more_rows = chosen.then("curve", over="rows")

    match found.verdict:
        case "no_signal":
            advice = "Check the labels and the features: no regulariser will help."
            return f"{advice} If they are right, see whether more rows would:", more_rows
        case "inconclusive" if found.reason != "gap" and call.command == "fit":
            repeats = {} if "time" in call.options else {"repeats": 3}
            return "Cross-validate, to hold out every row in turn:", stopping.then("cv", **repeats)
        case "underfit" if in_recipe(setting.recipe) and call.command not in (*SEARCHES, "ablate"):
            return "Regularise less. See what each ingredient costs:", chosen.then("ablate")
        case "underfit" if call.command != "tune":
            return "Add capacity or features, or search for a better recipe:", tune.without(
                "epochs"
            )
        case "underfit" if network.fields(setting.network.source).get("hidden"):
            wider = chosen.without("model.hidden").then("curve", over="capacity")
            return "Try more capacity, or add features:", wider
        case "underfit":
            fields = [name for name in tune.options if name.startswith("model.")]
            with_mlp = dataclasses.replace(
                tune.without(*fields, "space", "params"), model="fj.MLP()"
            )
            return "Try a model with more capacity, or add features:", with_mlp
        case "overfit" if found.weights == "good_fit" and not is_search:
            return "Use the restored weights, or see whether a regulariser does better:", compare
        case "overfit" | "inconclusive" if not is_search and found.reason in (
            "rise",
            "reference",
            "gap",
        ):
            return "Stop early, regularise, shrink the model or add rows. See which helps:", compare
        case "good_fit" if call.command != "tune":
            return "Use the model as it is, or search for a better one:", tune
    if is_learning_curve:
        return "See whether a regulariser helps:", compare
    return "See whether more rows would help:", more_rows
