"""The registry of feature generators."""

from pkgutil import resolve_name

from hpsearch.tabular.data.features.base import FeatureGenerator

# Each `FeatureGenerator.kind` maps to its class. A class is imported on first use, so that a config loads quickly.
GENERATOR_CLASSES: dict[str, str] = {
    "calendar": "hpsearch.tabular.data.features.calendar:CalendarGenerator",
    "date_difference": "hpsearch.tabular.data.features.calendar:DateDifferenceGenerator",
    #
    #
    "text": "hpsearch.tabular.data.features.text:TextGenerator",
}


def load_generator_class(kind: str) -> type[FeatureGenerator]:
    """Return the generator class of `kind`, or raise KeyError if it is not registered."""
    generator_class: type[FeatureGenerator] = resolve_name(GENERATOR_CLASSES[kind])
    return generator_class
