"""How often is `fitjax.diagnose` right? Prints confusion tables for it and for the naive rule.

Usage: run.py [--half report|development] [--kinds NAME...] [--csv FILE]
"""

import argparse
import zlib

import numpy as np
import pandas as pd
from scenarios import KINDS, draw, scenarios
from scipy import stats
from truth import FRESH_ROWS, naive_verdict, true_verdict

import fitjax as fj

VERDICTS = ("diverged", "no_signal", "still_improving", "overfit", "underfit", "good_fit")


def train(kind, scenario):
    """The run, what is true of it, and what the naive rule says."""
    rng = np.random.default_rng(zlib.crc32(repr(scenario).encode()))
    x, y, best_on_train = draw(kind, scenario.task, kind.rows, rng)
    validation = draw(kind, scenario.task, scenario.validation_rows, rng)[:2]
    *fresh, best = draw(kind, scenario.task, FRESH_ROWS, rng)

    def fit(**changes):
        settings = {"dropout": scenario.dropout, "seed": scenario.seed, "batch_size": 32}
        return fj.fit(fj.MLP(kind.hidden), x, y, **kind.recipe | settings | changes)

    run = fit(validation=validation, patience=10 if scenario.stops_early else None)
    # The same seed and training rows take the same steps, so this shows the run on fresh rows.
    twin = fit(validation=fresh, patience=None, epochs=len(run.history)).history
    if scenario.task == "regression":
        constant = untrained = np.var(fresh[1])
    else:
        constant, untrained = stats.entropy(np.bincount(fresh[1])), np.log(len(run.classes))
    curves = twin.val_loss.to_numpy(), twin.train_loss.to_numpy()
    truth = true_verdict(*curves, run.best_epoch, best, best_on_train, constant, untrained)
    units = np.var(y) if scenario.task == "regression" else 1
    return run, truth, naive_verdict(run.history.assign(shown_loss=run.history.objective * units))


def show(runs, rule):
    said = runs[runs[rule] != "inconclusive"]
    abstained = (runs[rule] == "inconclusive").groupby(runs.validation_rows >= 200).mean()
    print(
        f"\n{rule}: right in {(said[rule] == said.truth).sum()} of {len(said)} verdicts "
        f"({(said[rule] == said.truth).mean():.1%}); inconclusive on "
        f"{abstained.get(True, np.nan):.1%} of runs with 200 or more validation rows, and on "
        f"{abstained.get(False, np.nan):.1%} of the others.\n"
    )
    columns = [verdict for verdict in (*VERDICTS, "inconclusive") if verdict in set(runs[rule])]
    table = pd.crosstab(runs.truth, runs[rule]).reindex(VERDICTS, columns=columns, fill_value=0)
    print(f"| Truth | {' | '.join(columns)} |\n|---|" + "--:|" * len(columns))
    for truth, counts in table.iterrows():
        print(f"| {truth} | {' | '.join(map(str, counts))} |")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--half", choices=KINDS, default="report")
    parser.add_argument("--kinds", nargs="+")
    parser.add_argument("--csv")
    args = parser.parse_args()
    rows = []
    for scenario in scenarios(args.half):
        if not args.kinds or scenario.kind in args.kinds:
            run, truth, naive = train(KINDS[args.half][scenario.kind], scenario)
            verdicts = {"truth": truth, "fitjax": fj.diagnose(run).verdict, "naive": naive}
            rows.append(scenario._asdict() | verdicts)
    runs = pd.DataFrame(rows)
    if args.csv:
        runs.to_csv(args.csv, index=False)
    show(runs, "fitjax")
    show(runs, "naive")


if __name__ == "__main__":
    main()
