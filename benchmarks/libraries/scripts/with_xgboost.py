import click
import xgboost
from shared import generate_dataset, save_reference


@click.command()
@click.option("--eta", default=0.3)
@click.option("--max-depth", type=click.IntRange(1, 8), default=3)
@click.option("--dart/--no-dart", default=True)
def main(eta, max_depth, dart):
    (x, y), results = generate_dataset(), {}
    train, valid = xgboost.DMatrix(x[:192], y[:192]), xgboost.DMatrix(x[192:], y[192:])
    settings = {
        "objective": "binary:logistic",
        "eta": eta,
        "max_depth": max_depth,
        "booster": "dart" if dart else "gbtree",
    }
    xgboost.train(settings, train, 12, evals=[(train, "train"), (valid, "valid")], evals_result=results)
    save_reference(results["valid"]["logloss"], eta=eta, max_depth=max_depth, dart=dart)


main()
