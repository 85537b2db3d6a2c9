"""Do comparisons name a winner where there is none, and find one where there is?

Usage: false_winners.py [--studies N] [--seeds N] PIMA

First, studies whose nine arms differ only in their seed: any arm that is called better than the
first is a false winner. Then `compare` on the Pima diabetes table, where early stopping does help.
"""

import argparse

import fitjax as fj

ARMS = 9
FIRST_SEED = 20  # the earlier ones had a say in how long `compare` trains


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("pima")
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=20)
    args = parser.parse_args()
    data = fj.load_data(args.pima)

    winners = differences = 0
    for study in range(args.studies):
        # The recipe's own seed draws the test rows and the folds, as `compare` has them.
        recipe = fj.Recipe(seed=study)
        grid = {"seed": range(ARMS * study, ARMS * (study + 1))}
        swept = fj.sweep(fj.MLP(), data, grid=grid, recipe=recipe, repeats=2, test=0.2)
        outcomes = set(swept.summary().outcome)
        winners += "better" in outcomes
        differences += bool({"better", "worse"} & outcomes)
    print(
        f"Of {args.studies} studies of seeds alone, {winners} name a winner, and {differences} "
        "any difference.",
        flush=True,
    )

    found = 0
    for seed in range(FIRST_SEED, FIRST_SEED + args.seeds):
        summary = fj.compare(fj.MLP(), data, seed=seed).summary().set_index("remedy")
        found += summary.outcome["early stopping"] == "better"
    print(f"Early stopping beats the plain 64-64 network for {found} of {args.seeds} seeds.")


if __name__ == "__main__":
    main()
