"""Read a script and its local modules into a `Script`."""

import ast
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from hpsearch.source_tracking.python_syntax import UNPARSED_MARKER, parse_file
from hpsearch.usercode.flag_parsers import readers
from hpsearch.usercode.flag_parsers.argparse_reader import read_argparse_flags
from hpsearch.usercode.flag_parsers.ast_nodes import (
    evaluate_keywords,
    evaluate_literal,
    get_dotted_name,
    get_function_name,
    get_keyword,
)
from hpsearch.usercode.flag_parsers.completeness import ARGV_CONSUMERS, PARSE_METHODS, Program
from hpsearch.usercode.flag_parsers.model import Flag, Library, Script, UnparsedSource

# A call to one of these functions identifies its library even if no flag is found, since undeclared flags are accepted.
PARSER_FUNCTIONS = {"dataclass": "HfArgumentParser", "fire": "Fire"}
# These libraries derive flags from a function or class, which any module may define.
SIGNATURE_LIBRARIES = re.compile(r"Fire\(|typer|HfArgumentParser|tyro|simple_parsing")
FLAG_RELATED = re.compile(r"[Pp]arser|parse_\w*args|add_argument|set_defaults|argv|click|wandb|\.config\b")


def read_script_flags(paths: Iterable[Path], entry_path: Path | None = None) -> Script:
    """Return the `Script` with the flags in `paths`, which are the script followed by the modules that it imports.

    `entry_path` is the file that receives the command's arguments. If it is None, `Script.is_complete` is false.
    """
    sources = {path: path.read_text(errors="replace") for path in paths if path.suffix == ".py" and path.is_file()}
    relevant_paths = _select_relevant_paths(sources, entry_path)
    parse_results = {path: parse_file(path) for path in relevant_paths}
    trees = {path: tree for path, tree in parse_results.items() if tree}
    if entry_path in trees:
        _remove_unreachable_parsers(trees, entry_path, [sources[path] for path in sources if path not in trees])
    nodes = [node for tree in trees.values() for node in ast.walk(tree)]
    calls = [(get_dotted_name(node.func), node) for node in nodes if isinstance(node, ast.Call)]
    if hydra_script := _read_hydra_script(calls):
        return hydra_script
    argparse_flags, presence_flags = read_argparse_flags(nodes)
    flags_by_library: dict[Library, Iterable[Flag]] = {
        "globals": readers.read_global_flags(list(trees.values())[:1]),
        "fire": readers.read_fire_flags(calls, nodes),
        "typer": readers.read_typer_flags(calls, nodes),
        "dataclass": readers.read_dataclass_flags(calls, nodes),
        "click": readers.read_click_flags(calls),
        "argparse": argparse_flags,
    }
    script = Script(
        presence_flags=presence_flags, unparsed_sources=list(_find_unparsed_sources(parse_results, sources))
    )
    function_names = {get_function_name(call) for _, call in calls}
    for library, library_flags in flags_by_library.items():
        script.flags += (flags := list(library_flags))
        if flags or PARSER_FUNCTIONS.get(library) in function_names:
            script.library = script.library or library
    if entry_path in trees:
        program = Program(trees)
        script.is_complete = program.has_only_static_flags(script, trees[entry_path])
        script.allows_abbreviations = script.library == "argparse" and program.allows_abbreviations()
        script.reads_wandb_config = program.reads_wandb_config()
    return script


def _select_relevant_paths(sources: dict[Path, str], entry_path: Path | None) -> list[Path]:
    """Return the paths in `sources` that may affect the flags. A script may import hundreds of other modules."""
    if any(SIGNATURE_LIBRARIES.search(source) for source in sources.values()):
        return list(sources)
    return [
        path
        for index, (path, source) in enumerate(sources.items())
        if index == 0 or path == entry_path or FLAG_RELATED.search(source) or ARGV_CONSUMERS.search(source)
    ]


def _remove_unreachable_parsers(trees: dict[Path, ast.Module], entry_path: Path, other_sources: list[str]) -> None:
    """Remove the `__main__` block, and the parser functions that only that block uses, from each imported module.

    The imported modules are all `trees` except `entry_path`. `other_sources` are the texts of the modules that were
    not parsed; any identifier in those texts counts as a use.
    """
    imported_trees = [tree for path, tree in trees.items() if path != entry_path]
    for tree in imported_trees:
        for statement in tree.body:
            if isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'":
                statement.body = [ast.Pass()]
    exported_names = _find_exported_names(list(trees.values()), other_sources)
    for tree in imported_trees:
        while True:
            referenced_names = exported_names | {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
            body = [statement for statement in tree.body if not _is_unused_entry_point(statement, referenced_names)]
            if len(body) == len(tree.body):
                break
            tree.body = body


def _find_exported_names(trees: list[ast.Module], other_sources: list[str]) -> set[str]:
    """Return the names that one of `trees` or `other_sources` may import or access from another module."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    names |= {node.name for node in nodes if isinstance(node, ast.alias)}
    names |= {identifier for source in other_sources for identifier in re.findall(r"\w+", source)} - {"main"}
    if any(re.search(r"\.main\b|import .*\bmain\b", source) for source in other_sources):
        names.add("main")
    if "*" in names:
        names |= {node.id for node in nodes if isinstance(node, ast.Name)}
    return names


def _is_unused_entry_point(statement: ast.stmt, referenced_names: set[str]) -> bool:
    if not isinstance(statement, ast.FunctionDef) or statement.decorator_list or statement.name in referenced_names:
        return False
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    return statement.name == "main" or any(get_function_name(call) in PARSE_METHODS for call in calls)


def _read_hydra_script(calls: list[readers.NamedCall]) -> Script | None:
    for name, call in calls:
        if name == "hydra.main" or (name == "main" and get_keyword(call, "config_name")):
            positional_arguments = dict(
                zip(("config_path", "config_name"), map(evaluate_literal, call.args), strict=False)
            )
            arguments = positional_arguments | evaluate_keywords(call)
            config_path, config_name = arguments.get("config_path"), arguments.get("config_name")
            directory = config_path if isinstance(config_path, str) else "."
            return Script([], "hydra", (directory, config_name) if isinstance(config_name, str) else None)
    return None


def _find_unparsed_sources(
    parse_results: dict[Path, ast.Module | None], sources: dict[Path, str]
) -> Iterator[UnparsedSource]:
    for path, tree in parse_results.items():
        if tree:
            for node in ast.walk(tree):
                if isinstance(node, ast.Call) and get_function_name(node) == UNPARSED_MARKER:
                    yield UnparsedSource(f"{path.name}, line {node.lineno}", evaluate_literal(node.args[0]))
        else:
            yield UnparsedSource(path.name, sources[path])
