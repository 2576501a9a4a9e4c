"""Test the text features against scikit-learn, and test that their scores use no label outside the folds."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

import hpsearch
from hpsearch.tabular.data import threads
from hpsearch.tabular.data.features import text_ngrams
from hpsearch.tabular.data.features.base import FitContext
from hpsearch.tabular.data.features.text import TextGenerator
from hpsearch.tabular.data.features.text_stacking import solve_ridge
from hpsearch.tabular.data.features.text_tfidf import fit_projection, fit_vectorizer
from hpsearch.tabular.data.splitting import TEST_FOLD, TRAIN_FOLD, get_fold_training_mask, get_training_mask
from tests.helpers import collapse_whitespace, run_cli
from tests.tabular.data.text_columns import WORDS, build_column, generate_texts
from tests.tabular.synthetic_tables import search_columns

ROW_COUNT = 400
ROWS = np.arange(ROW_COUNT)
TEXTS = generate_texts(ROW_COUNT, 6)
LABELS = np.array([int("river" in text or "forest" in text) for text in TEXTS])
SCORE_NAME = "body → score 1"
# Each split has a fold assignment, and whether it is temporal. A block is 40 consecutive rows.
SPLITS = {
    "five_folds": (np.repeat([0, 1, 2, 3, 4, 0, 1, TRAIN_FOLD, TEST_FOLD, TEST_FOLD], 40), False),
    "two_folds": (np.repeat([0, 1] * 4 + [TEST_FOLD] * 2, 40), False),
    "holdout": (np.repeat([TRAIN_FOLD] * 7 + [0, TEST_FOLD, TEST_FOLD], 40), False),
    "refit": (np.full(ROW_COUNT, TRAIN_FOLD), False),
    "temporal": (np.repeat([TRAIN_FOLD] * 4 + [0, 1, 2, 3, TEST_FOLD, TEST_FOLD], 40), True),
}


def build_context(texts=TEXTS, labels=LABELS, class_count=2, split="five_folds"):
    fold_assignment, is_time_ordered = SPLITS[split]
    folds = range(max(1, fold_assignment.max() + 1))
    return FitContext(
        columns={"body": build_column(texts)},
        training_rows=np.flatnonzero(get_training_mask(fold_assignment)),
        labels=labels,
        class_count=class_count,
        fold_assignment=fold_assignment,
        training_masks=np.array([get_fold_training_mask(fold_assignment, fold, is_time_ordered) for fold in folds]),
        blocks=ROWS // 40,
        is_time_ordered=is_time_ordered,
    )


def fit_text(*arguments, **options):
    [fitted] = TextGenerator.fit_generators(build_context(*arguments, **options))
    return fitted


def generate_matrix(generator, texts):
    return np.column_stack(
        [column.values for column in generator.generate_columns({"body": build_column(texts)}).values()]
    )


def vectorize_texts(texts):
    return fit_vectorizer(texts, np.ones(len(texts), int), 10**6).transform(texts)


@pytest.mark.parametrize("word_count", [4, 60], ids=["short", "long"])
def test_tfidf_matches_scikit_learn(word_count):
    texts = generate_texts(40, word_count, [*WORDS[:9], "été", "мир", "!"]) * 2
    expected = TfidfVectorizer(sublinear_tf=True, token_pattern=r"\S+", ngram_range=(1, 2)).fit_transform(texts)
    if word_count == 4:
        vectorizer = TfidfVectorizer(sublinear_tf=True, analyzer="char", ngram_range=(3, 4))
        expected = sparse.hstack([expected, vectorizer.fit_transform(f" {text} " for text in texts)]) / 2**0.5
    actual = vectorize_texts(texts)
    assert actual.shape == expected.shape
    np.testing.assert_allclose((actual @ actual.T).toarray(), (expected @ expected.T).toarray(), atol=1e-3)


def test_hashes_never_change():
    hashes = text_ngrams.count_ngrams([text_ngrams.normalize_text("É1 猫")], True).hashes
    assert (len(hashes), hashes.sum()) == (3 + 7, 26080898240)


def test_statistics_count_characters_and_words():
    actual = text_ngrams.compute_statistics(["call 0800!", "", "a"])
    np.testing.assert_allclose(actual, [[10, 2, 0.4, 0.1], [0, 0, 0, 0], [1, 1, 0, 0]])


def test_components_match_scikit_learn():
    topics = [generate_texts(count, 8, WORDS[8 * index :][:8]) for index, count in enumerate([200, 100, 40])]
    vectors = vectorize_texts([text for texts in topics for text in texts])
    projection = fit_projection(vectors, np.arange(340), 2, 10**6)
    vectors = vectors[:, projection.indexes].toarray()
    expected = PCA(2, svd_solver="arpack").fit_transform(vectors)
    actual = vectors @ projection.components - projection.means
    np.testing.assert_allclose(np.abs(actual / actual[:, 0].std()), np.abs(expected / expected[:, 0].std()), atol=0.05)


def test_ridge_matches_scikit_learn():
    rng = np.random.default_rng(0)
    vectors, targets, weights = vectorize_texts(TEXTS[:80]), rng.standard_normal((80, 3)), rng.integers(1, 4, 80)
    expected = Ridge(2.0, fit_intercept=False).fit(vectors.toarray(), targets, weights).coef_.T
    np.testing.assert_allclose(solve_ridge(vectors, targets, weights, 2.0, tolerance=1e-6), expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [0, 3], ids=["regression", "classification"])
@pytest.mark.parametrize("split", SPLITS)
def test_scores_depend_only_on_permitted_labels(split, class_count):
    labels = ROWS % 3 if class_count else np.random.default_rng(0).lognormal(0, 2, ROW_COUNT)
    context = build_context(labels=labels, class_count=class_count, split=split)
    [expected] = TextGenerator.fit_generators(context)
    for block in (0, 4, 7, 9):
        is_changed = context.blocks == block
        [actual] = TextGenerator.fit_generators(replace(context, labels=np.where(is_changed, 2, labels)))
        is_equal = np.all(
            [values == expected.stacked_values[name] for name, values in actual.stacked_values.items()], 0
        )
        assert is_equal[:, is_changed].all()
        is_trained_on = context.training_masks[:, is_changed].any(axis=1)
        assert is_equal.all(axis=1).tolist() == (~is_trained_on).tolist()
        assert np.array_equal(actual.generator.coefficients, expected.generator.coefficients) != is_trained_on.any()


@pytest.mark.parametrize("split", SPLITS)
def test_scores_find_the_signal_and_are_at_chance_for_shuffled_labels(split):
    shuffled_labels = np.random.default_rng(0).permutation(LABELS)
    for labels, expected_auc in ((LABELS, 1), (shuffled_labels, 0.5)):
        for scores in fit_text(labels=labels, split=split).stacked_values[SCORE_NAME]:
            assert roc_auc_score(labels, scores) == pytest.approx(expected_auc, abs=0.1)


def test_text_without_spaces_is_learned():
    characters = [chr(0x4E00 + index) for index in range(50)]
    texts, new_texts = (generate_texts(ROW_COUNT, 6, characters, "", seed) for seed in (0, 1))
    labels, new_labels = (np.array([int(characters[0] in text) for text in cells]) for cells in (texts, new_texts))
    assert roc_auc_score(new_labels, generate_matrix(fit_text(texts, labels).generator, new_texts)[:, -1]) > 0.98


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [5, 40])
def test_scores_separate_many_classes(class_count):
    labels = ROWS % class_count
    texts = [
        f"{WORDS[label]} {text}" for label, text in zip(labels, generate_texts(ROW_COUNT, 1, WORDS[40:]), strict=True)
    ]
    scores = np.column_stack([values[0] for values in fit_text(texts, labels, class_count).stacked_values.values()])
    centroids = np.array([scores[:320][labels[:320] == label].mean(axis=0) for label in range(class_count)])
    assert np.mean(np.linalg.norm(scores[320:, None] - centroids, axis=2).argmin(axis=1) == labels[320:]) > 0.95


def test_extreme_label_does_not_dominate_the_scores():
    labels = np.exp(LABELS + np.random.default_rng(0).normal(0, 0.2, ROW_COUNT))
    labels[50] = 1e12
    for scores in fit_text(labels=labels, class_count=0).stacked_values.values():
        assert roc_auc_score(LABELS, scores[0]) > 0.9


def test_outputs_of_a_row_do_not_depend_on_the_batch_or_on_storage(monkeypatch):
    fitted = fit_text()
    long_text = "river " * 1000
    texts = [*TEXTS, None, "", "\ud800\0", "未知 🙂", long_text, long_text + "forest", "river road", "RIVER  ROAD"]
    expected = generate_matrix(fitted.generator, texts)
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(expected[:ROW_COUNT].T, [column.values for column in fitted.columns.values()])
    np.testing.assert_array_equal(expected[[-8, -4, -2]], expected[[-7, -3, -1]])
    np.testing.assert_array_equal(
        [generate_matrix(fitted.generator, [text])[0] for text in texts[-10:]], expected[-10:]
    )
    record, arrays = fitted.generator.serialize()
    monkeypatch.setattr(text_ngrams, "CHUNK_CHARACTER_COUNT", 1000)
    restored_generator = TextGenerator.deserialize(msgspec.to_builtins(record), arrays)
    np.testing.assert_array_equal(generate_matrix(restored_generator, texts), expected)


def test_fit_does_not_depend_on_the_thread_count(monkeypatch):
    expected = fit_text()
    monkeypatch.setattr(threads, "THREAD_COUNT", 5)
    actual = fit_text()
    np.testing.assert_equal(actual.stacked_values, expected.stacked_values)
    np.testing.assert_equal(actual.generator.serialize()[1], expected.generator.serialize()[1])


@pytest.mark.parametrize(
    "name", ["hashes", "idf", "component_indexes", "components", "component_means", "coefficients"]
)
def test_truncated_array_is_rejected(name):
    record, arrays = fit_text(split="holdout").generator.serialize()
    with pytest.raises(msgspec.ValidationError, match="inconsistent shapes"):
        TextGenerator.deserialize(msgspec.to_builtins(record), arrays | {name: arrays[name][1:]})


@pytest.mark.parametrize(
    "texts",
    [[None] * ROW_COUNT, ["one text"] * ROW_COUNT, [chr(0x4E00 + row) for row in ROWS]],
    ids=["missing", "constant", "unique"],
)
def test_column_without_a_shared_ngram_has_no_generator(texts):
    assert not list(TextGenerator.fit_generators(build_context(texts)))


@pytest.mark.slow
def test_search_learns_from_text_and_export_names_the_column():
    result = search_columns({"ticket body": TEXTS, "y": LABELS}, out="tickets")
    assert result.summary["data"]["text"] == ["ticket body"]
    new_texts = ["the river again in autumn", "winter market today", "", None, "12345"]
    assert hpsearch.load_model("tickets").predict({"ticket body": new_texts})[:2].tolist() == [1, 0]
    assert "--ignore 'ticket body'" in collapse_whitespace(run_cli("export", "tickets", expected_exit_code=2).stderr)
