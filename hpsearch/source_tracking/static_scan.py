"""Find the user's source files, and the data files that they refer to, without running any code.

The audit hook later adds the files that trials actually open. Data references are needed for native libraries, whose
reads raise no audit event.
"""

import ast
import glob
import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from hpsearch.core.digests import MAX_TRACKED_FILES, compute_source_digest
from hpsearch.core.job import FileAccess
from hpsearch.source_tracking.file_access import split_argument
from hpsearch.source_tracking.python_syntax import parse_file
from hpsearch.source_tracking.startup.sitecustomize import SETTINGS_SUFFIXES, is_installed_path

SHELL_SCRIPT_SUFFIXES = (".sh", ".bash")
SCRIPT_SUFFIXES = (
    *(".py", *SHELL_SCRIPT_SUFFIXES),
    *(".r", ".jl", ".js", ".mjs", ".ts", ".rb", ".pl", ".lua", ".m", ".jar", ".awk"),
)
# Journals store the combined digest of the sources on PYTHONPATH under this name, so the value must not change.
PYTHON_PATH_ENTRY = "<the code on PYTHONPATH>"

# Only native code reads the formats in NATIVE_SUFFIXES. Python code may also read the rest of DATA_SUFFIXES.
NATIVE_SUFFIXES = (".parquet", ".pq", ".feather", ".arrow", ".orc", ".hdf5", ".h5", ".nc", ".tfrecord", ".mdb")
DATA_SUFFIXES = (
    *NATIVE_SUFFIXES,
    *(".csv", ".tsv", ".txt", ".dat", ".jsonl", ".ndjson", ".gz", ".zst", ".xlsx", ".libsvm", ".svm", ".arff"),
    *(".npy", ".npz", ".pkl", ".bin", ".mat", ".rds", ".rdata", ".db", ".sqlite", ".sqlite3", ".duckdb"),
    *(".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".wav", ".flac", ".mp3", ".mp4"),
)
NATIVE_READER_PACKAGES = frozenset(
    {"pyarrow", "polars", "duckdb", "datasets", "cv2", "tensorflow", "keras", "xgboost", "lightgbm", "catboost"}
    | {"soundfile", "librosa", "torchaudio", "torchvision", "rasterio", "ctypes", "subprocess"}
)
WRITE_METHOD_PATTERN = re.compile(
    r"(save|write|imwrite|sink|dump|makedirs|to_(csv|parquet|feather|hdf|excel|pickle|netcdf))\w*"
)
MAX_SOURCE_BYTES = 1 << 20
MAX_PATH_LENGTH = 500
MAX_DIRECTORIES = 50
MAX_LISTED_ENTRIES = 200  # per directory tree, to determine which suffixes it contains


class SourceScanResult(NamedTuple):
    """Hold the result of `scan_sources`."""

    digests: dict[str, str]  # by path relative to the project directory
    packages: set[str]  # the top-level names that the sources import


def find_module_files(module_name: str, root: Path) -> list[Path]:
    """Return the files under `root` that importing the dotted `module_name` executes, outermost package first."""
    parts = module_name.split(".")
    stems = [root.joinpath(*parts[:length]) for length in range(1, len(parts) + 1) if parts[length - 1]]
    return [
        path for stem in stems for path in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py") if path.is_file()
    ]


def parse_python_path(python_path: str | None, base_directory: Path) -> list[Path]:
    """Return the entries of `python_path`, resolved against `base_directory`, except those of installed packages."""
    entries = (python_path or "").split(os.pathsep)
    return [base_directory / entry for entry in entries if entry and not is_installed_path(entry)]


def _find_imports(path: Path) -> Iterator[tuple[str, int]]:
    """Yield the dotted name and the relative import level of each import in the Python file `path`."""
    if not (tree := parse_file(path)):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((f"{node.module or ''}.{alias.name}".lstrip("."), node.level) for alias in node.names)


def _read_without_comments(path: Path) -> str:
    return re.sub(r"(?m)(^|\s)#.*", "", path.read_text(errors="replace"))


def _find_referenced_scripts(shell_script: Path, project_directory: Path) -> list[Path]:
    """Return the existing scripts that `shell_script` names.

    Each name is resolved against `project_directory` and against the directory of `shell_script`.
    """
    tokens = re.findall(r"[\w./-]+", _read_without_comments(shell_script))
    names = {token.lstrip("/") for token in tokens if token.lower().endswith(SCRIPT_SUFFIXES)}
    roots = (project_directory, shell_script.parent)
    return [root / name for name in names for root in roots if os.path.isfile(root / name)]


def scan_sources(files: Iterable[Path], project_directory: Path, search_path: list[Path]) -> SourceScanResult:
    """Compute the digests of `files` and, recursively, of the modules that they import and the scripts that they call.

    Args:
        files: The entry points, which are scanned from last to first, up to `MAX_TRACKED_FILES` files in total.
        project_directory: The directory to which the returned names are relative.
        search_path: Directories in which to resolve imports, besides `project_directory` and those of `files`.
    """
    pending_paths, result = list(files), SourceScanResult({}, set())
    import_roots = {project_directory, *(path.parent for path in pending_paths), *search_path}
    while pending_paths and len(result.digests) < MAX_TRACKED_FILES:
        path = pending_paths.pop()
        name = os.path.relpath(path, project_directory)
        if name in result.digests or not (digest := compute_source_digest(path)):
            continue
        result.digests[name] = digest
        if path.suffix in SHELL_SCRIPT_SUFFIXES:
            pending_paths += _find_referenced_scripts(path, project_directory)
        elif path.suffix == ".py":
            for module_name, level in _find_imports(path):
                result.packages.add(module_name.partition(".")[0])
                roots = path.parents[level - 1 : level] if level else import_roots
                pending_paths += [file for root in roots for file in find_module_files(module_name, root)]
    return result


def add_python_path_digest(digests: dict[str, str], project_directory: Path, search_path: list[Path]) -> dict[str, str]:
    """Return `digests` with a combined digest of its files under `search_path`, other than `project_directory`.

    The combined digest detects that PYTHONPATH points to another version of a package, even if no recorded file has
    changed.
    """
    roots = map(os.path.abspath, search_path)
    prefixes = tuple(root + os.sep for root in roots if root != str(project_directory))
    path_digests = sorted(
        digest for name, digest in digests.items() if os.path.abspath(project_directory / name).startswith(prefixes)
    )
    if not path_digests:
        return dict(digests)
    return digests | {PYTHON_PATH_ENTRY: hashlib.sha256("".join(path_digests).encode()).hexdigest()}


def extract_strings(sources: Iterable[Path]) -> set[str]:
    """Return the string literals of the Python files in `sources`, and the tokens of other scripts and settings."""
    strings: set[str] = set()
    for source in sources:
        if source.suffix == ".py":
            strings |= _extract_literals(tree) if (tree := parse_file(source)) else set()
        elif (
            source.name.lower().endswith(SCRIPT_SUFFIXES + SETTINGS_SUFFIXES)
            and source.stat().st_size <= MAX_SOURCE_BYTES
        ):
            strings.update(re.findall(r"[\w./~-]+", _read_without_comments(source)))
    return strings


def _extract_literals(tree: ast.Module) -> set[str]:
    """Return the string literals in `tree`, except the arguments of calls such as `to_csv`, which name outputs."""
    literals, pending_nodes = set[str](), list[ast.AST]([tree])
    while pending_nodes:
        node = pending_nodes.pop()
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            literals.add(node.value)
        elif (
            isinstance(node, ast.Call)
            and isinstance(node.func, ast.Attribute)
            and WRITE_METHOD_PATTERN.fullmatch(node.func.attr)
        ):
            pending_nodes.append(node.func)
        else:
            pending_nodes += ast.iter_child_nodes(node)
    return literals


def select_data_suffixes(packages: Collection[str]) -> tuple[str, ...]:
    """Return the suffixes of the files that code which imports `packages` may read without an audit event."""
    return NATIVE_SUFFIXES if NATIVE_READER_PACKAGES.isdisjoint(packages) else DATA_SUFFIXES


def resolve_data_references(
    strings: Iterable[str], base_directories: Iterable[Path], project_directory: Path, suffixes: tuple[str, ...]
) -> list[FileAccess]:
    """Return a "named" access for each existing data file, directory or glob pattern that `strings` refer to.

    Args:
        strings: The candidate paths, each relative to a base directory or to a directory that is also in `strings`.
        base_directories: The directories against which to resolve relative paths, besides `project_directory`.
        project_directory: The directory to which the returned names are relative.
        suffixes: The suffixes of the files to include.
    """
    names = _extract_candidate_paths(strings)
    bases = {str(project_directory), *map(str, base_directories)}
    directories = _find_directories(names, bases, project_directory)
    directories |= _find_directories(names, directories, project_directory)
    file_names = {name for name in names if name.lower().endswith(suffixes)}
    file_names |= {name.lstrip("/") for name in file_names}  # as in f"{root}/train.parquet"
    paths = {os.path.normpath(os.path.join(base, name)) for base in bases | directories for name in file_names}
    files = set(filter(os.path.isfile, paths))
    patterns = set(filter(_is_matching_file_pattern, paths))
    references = [FileAccess(os.path.relpath(path, project_directory), "named") for path in files]
    references += [FileAccess(os.path.relpath(path, project_directory), "named", is_pattern=True) for path in patterns]
    for directory in directories:
        if not any(path.startswith(directory + os.sep) for path in files | patterns | directories):
            references += _create_directory_references(directory, project_directory, suffixes)
    return sorted(references)


def _extract_candidate_paths(strings: Iterable[str]) -> set[str]:
    parts = {part for text in strings if len(text) <= MAX_PATH_LENGTH for part in split_argument(text)}
    parts |= {quoted for part in parts for quoted in re.findall(r"'([^']+)'", part)}  # as in SQL
    return {os.path.expanduser(part) for part in parts if part.strip("/.~") and part.isprintable()}


def _is_matching_file_pattern(path: str) -> bool:
    """Return whether `path` has a wildcard in its file name only, and matches an existing file."""
    return "*" in os.path.basename(path) and "*" not in os.path.dirname(path) and any(glob.iglob(path))


def _create_directory_references(
    directory: str, project_directory: Path, suffixes: tuple[str, ...]
) -> list[FileAccess]:
    """Return a recursive pattern for each of `suffixes` that occurs under `directory`, except those of settings."""
    prefix = glob.escape(os.path.relpath(directory, project_directory))
    present_suffixes = {os.path.splitext(name)[1] for name in islice(_list_tree(directory), MAX_LISTED_ENTRIES)}
    return [
        FileAccess(f"{prefix}/**/*{suffix}", "named", is_pattern=True)
        for suffix in present_suffixes
        if suffix.lower() in suffixes and suffix.lower() not in SETTINGS_SUFFIXES
    ]


def _find_directories(names: set[str], bases: set[str], project_directory: Path) -> set[str]:
    """Return the existing directories that `names` refer to, relative to any of `bases`.

    The ancestors of `project_directory` and top-level directories such as /home are excluded, because they contain
    many files that are not part of a data set.
    """
    paths = filter(os.path.isdir, {os.path.normpath(os.path.join(base, name)) for base in bases for name in names})
    directories = [
        path
        for path in paths
        if not project_directory.is_relative_to(path) and path.count(os.sep) > 1 and not is_installed_path(path)
    ]
    return set(sorted(directories)[:MAX_DIRECTORIES])


def _list_tree(directory: str) -> Iterator[str]:
    """Yield the path of each directory under `directory`, with a trailing separator, and the name of each file."""
    for parent, _, file_names in os.walk(directory):
        yield os.path.join(parent, "")
        yield from file_names
