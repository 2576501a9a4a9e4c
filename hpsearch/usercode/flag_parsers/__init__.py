"""Read the flags that a script declares from its source code, without running it."""

from hpsearch.usercode.flag_parsers.model import UNKNOWN_VALUE, Flag, Script
from hpsearch.usercode.flag_parsers.readers import read_function_defaults
from hpsearch.usercode.flag_parsers.script import read_script_flags

__all__ = ["UNKNOWN_VALUE", "Flag", "Script", "read_function_defaults", "read_script_flags"]
