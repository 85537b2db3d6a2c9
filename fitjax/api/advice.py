"""What to run next."""

import dataclasses

from fitjax.analysis.diagnosis import Diagnosis
from fitjax.api.call import Call
from fitjax.api.remedies import in_recipe
from fitjax.config import NO_STOPPING, Recipe

SEARCHED = ("learning_rate", "l1", "l2", "weight_decay", "dropout", "bins")  # unless they are set


def advised(diagnosis: Diagnosis, call: Call, recipe: Recipe, has_widths: bool) -> Diagnosis:
    """The diagnosis with its advice.

    Args:
        diagnosis: With its checks. If it has a winner, the advice starts from that.
        call: That trained the diagnosed setting.
        recipe: Of that setting, with its sizes filled in.
        has_widths: Whether the model has `hidden` widths to vary.
    """
    if telltales := list(diagnosis.measures.get("telltales", ()))[:3]:
        dropped = call.options.get("drop", ())
        dropped = [dropped] if isinstance(dropped, str | int) else list(dropped)
        advice = "First make sure that the column is fair. If it is not, leave it out:"
        then = call.then(drop=[*dropped, *telltales])
    else:
        advice, then = _next(diagnosis.winner or diagnosis, call, recipe, has_widths)
    return dataclasses.replace(diagnosis, advice=advice, command=str(then))


def _next(found: Diagnosis, call: Call, recipe: Recipe, has_widths: bool) -> tuple[str, Call]:
    assert recipe.epochs is not None
    # These two choose how to stop for themselves, so they are never told not to.
    stopping = call.without(*NO_STOPPING)
    if stopping.options.get("validation", 0) is None:
        stopping = stopping.without("validation")
    compare, tune = stopping.then("compare"), stopping.then("tune").without(*SEARCHED)
    more_rows = call.then("curve", over="rows")
    slower = call.then(learning_rate=float(f"{recipe.learning_rate / 10:.2g}"))
    is_search = call.command in ("compare", "tune")

    match found.verdict:
        case "diverged":
            return "Lower the rate:", slower
        case "inconclusive" if found.reason == "unstable" and recipe.dropout:
            return "Dropout can shift a model's outputs. See how much of it helps:", call.without(
                "dropout"
            ).then("curve", over="dropout")
        case "inconclusive" if found.reason == "unstable":
            return "Lower the rate:", slower
        case "still_improving":
            budget = {"time_budget": 3 * recipe.time_budget} if recipe.time_budget else {}
            return "Train for longer:", call.then(None, epochs=3 * recipe.epochs, **budget)
        case "inconclusive" if found.reason == "statistics":
            waits = (
                {"patience": 3 * recipe.patience}
                if recipe.patience and not recipe.stop_rule
                else {}
            )
            return "Train for longer:", call.then(None, epochs=3 * recipe.epochs, **waits)
        case "no_signal":
            return (
                "Check the labels and the features: no regulariser will help. If they are right, "
                "see whether more rows would:"
            ), more_rows
        case "inconclusive" if found.reason != "gap" and call.command == "fit":
            repeats = {} if "time" in call.options else {"repeats": 3}
            return "Cross-validate, which holds out every row in turn:", stopping.then(
                "cv", **repeats
            )
        case "underfit" if in_recipe(recipe) and not is_search:
            return "Regularise less. See what each ingredient costs:", call.then("ablate")
        case "underfit" if has_widths and call.command == "tune":
            return "Try more capacity, or add features:", call.then("curve", over="capacity")
        case "underfit":
            return "Add capacity or features, or search for a better recipe:", tune.without(
                "epochs"
            )
        case "overfit" | "inconclusive" if not is_search and found.reason in (
            "rise",
            "reference",
            "gap",
        ):
            return (
                "Stop early, regularise, shrink the network or add rows. See which helps:",
                compare,
            )
        case "good_fit" if call.command != "tune":
            return "Use the model as it is, or search for a better one:", tune
    if call.command == "curve" and call.options.get("over", "rows") == "rows":
        return "See whether a regulariser helps:", compare
    return "See whether more rows would help:", more_rows
