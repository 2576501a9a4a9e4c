"""A support vector machine, scored by cross-validation."""

from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

pixels, digits = load_digits(return_X_y=True)


def evaluate(**settings):
    scores = cross_val_score(SVC(**settings), pixels, digits, cv=3)
    return {"accuracy": scores.mean(), "spread": scores.std()}
