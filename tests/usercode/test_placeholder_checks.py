"""Test the validation of dotted names in the placeholders {json}, {yaml} and {json_text}."""

import json

import pytest

from hpsearch import UserError
from hpsearch.usercode.arguments import nest_params
from tests.usercode.helpers import prepare_task


@pytest.mark.parametrize("placeholder", ["{json}", "{yaml}", "{json_text}"])
@pytest.mark.parametrize("names", [("model", "model.lr"), ("model.lr", "model")])
def test_name_that_is_both_value_and_section_is_rejected(placeholder, names):
    space = {name: [1, 2] for name in names}
    with pytest.raises(UserError, match=r"'model' cannot be both a value and the section that holds 'model\.lr'"):
        prepare_task("", space, f"train.py {placeholder}")
    assert prepare_task("", space, wandb=True).parameter_names == list(names)


def test_dotted_name_is_merged_into_a_dict_value():
    params = {"model.lr": 0.1, "model": {"depth": 2}}
    assert prepare_task(
        "", {name: {"value": value} for name, value in params.items()}, "train.py {json}"
    ).parameter_names
    assert nest_params(params) == {"model": {"depth": 2, "lr": 0.1}}
    assert json.dumps(params["model"]) == '{"depth": 2}'
