"""The tabular benchmarks: hpsearch with its default config against CatBoost, AutoGluon, skrub and LightGBM."""
