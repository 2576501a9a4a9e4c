"""Determine whether the flags that were read are all the flags that a script accepts.

The analysis is conservative: a set of flags is reported as incomplete unless it is provably complete.
"""

import ast
import re
from pathlib import Path

from hpsearch.usercode.flag_parsers.ast_nodes import (
    evaluate_literal,
    get_dotted_name,
    get_function_name,
    get_keyword,
    get_option_strings,
    get_source,
)
from hpsearch.usercode.flag_parsers.model import Script

PARSE_METHODS = {"parse_args", "parse_known_args", "parse_intermixed_args", "parse_known_intermixed_args"}
GROUP_METHODS = {"add_argument_group", "add_mutually_exclusive_group", "add_parser"}
PARSER_METHODS = {*PARSE_METHODS, *GROUP_METHODS, "add_argument", "add_subparsers", "set_defaults", "get_default"}
PARSER_METHODS |= {"error", "exit", "print_help", "print_usage", "format_help", "format_usage", "prog", "description"}
OUTPUT_FUNCTIONS = {"print", "debug", "info", "warn", "warning", "error", "write", "len"}
# This pattern matches the libraries that read `sys.argv` directly, or add flags to a parser.
ARGV_CONSUMERS = re.compile(
    r"\b(absl|sacred|gin|hydra|from_cli|tyro|simple_parsing|jsonargparse|configargparse|draccus|pyrallis|docopt|tap"
    r"|ml_collections|optparse|getopt|runpy|argh|defopt|plac|cyclopts|pydantic_settings|HfArgumentParser|TrlParser"
    r"|LightningCLI|orig_argv|app\.flags|FLAGS)\b"
)
PARSER_SOURCE = re.compile(r"pars|arg|option|command|typer|def |lambda|import|['\"]-", re.I)
CLICK_DECORATORS = {"command", "group", "option", "argument", "pass_context", "pass_obj", "version_option"}
CLICK_EXTENSIONS = re.compile(
    r"\b(ignore_unknown_options|allow_extra_args|token_normalize_func|cls=|params=|Option\(\[)"
)


class Program:
    """The syntax trees of a script and its local modules. Variables are identified by name, across all scopes."""

    def __init__(self, trees: dict[Path, ast.Module]) -> None:
        self.nodes = [node for tree in trees.values() for node in ast.walk(tree)]
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self.calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        self.functions = [node for node in self.nodes if isinstance(node, ast.FunctionDef)]
        self.classes = [node for node in self.nodes if isinstance(node, ast.ClassDef)]
        self.variables = [node for node in self.nodes if isinstance(node, ast.Name | ast.Attribute)]
        self.imports = [node for node in self.nodes if isinstance(node, ast.Import | ast.ImportFrom)]
        self.local_names = {name for path in trees for name in (path.stem, path.parent.name)}
        self.local_names |= {"self", *(node.name for node in self.classes)}
        self.external_names = {
            alias.asname or alias.name.partition(".")[0]
            for node in self.imports
            for alias in node.names
            if alias.name.rpartition(".")[2] not in self.local_names
        }

    def has_only_static_flags(self, script: Script, entry_tree: ast.Module) -> bool:
        """Return whether `script.flags` are all the flags that the script with the tree `entry_tree` accepts."""
        names = "\n".join([*map(ast.unparse, self.imports), *{get_dotted_name(call.func) for call in self.calls}])
        if any(PARSER_SOURCE.search(source.text) for source in script.unparsed_sources) or ARGV_CONSUMERS.search(names):
            return False
        if not all(self._is_only_parsed(node) for node in self.variables if self._is_argv(node)):
            return False
        if script.library == "argparse":
            return self._has_static_argparse_flags()
        if self._find_calls(*PARSE_METHODS):  # argparse and another library both parse the arguments
            return False
        if script.library == "fire":
            return self._has_static_fire_flags(entry_tree)
        return script.library in ("click", "typer") and self._has_static_click_flags(entry_tree)

    def allows_abbreviations(self) -> bool:
        return not any(get_source(get_keyword(call, "allow_abbrev")) == "False" for call in self.calls)

    def reads_wandb_config(self) -> bool:
        """Return whether any code may read `wandb.config` or the config of a wandb run."""
        if any(re.search(r"^from wandb import .*\bconfig\b", ast.unparse(node)) for node in self.imports):
            return True
        run_names = {name for call in self._find_calls("init") for name in self._get_assigned_names(call)}
        run_names |= {
            alias.asname for node in self.imports for alias in node.names if alias.name == "wandb" and alias.asname
        }
        for node in self.variables:
            if not isinstance(node, ast.Attribute) or node.attr != "config":
                continue
            receiver, parent = ast.unparse(node.value), self.parents[node]
            is_written = isinstance(parent, ast.Attribute) and parent.attr in ("update", "setdefaults")
            if not is_written and (receiver in run_names or re.search("wandb|run|experiment", receiver, re.I)):
                return True
        return False

    def _find_calls(self, *function_names: str) -> list[ast.Call]:
        return [call for call in self.calls if get_function_name(call) in function_names]

    def _find_reads(self, name: str, scope: ast.AST | None = None) -> list[ast.Name | ast.Attribute]:
        return [
            node
            for node in (ast.walk(scope) if scope else self.variables)
            if isinstance(node, ast.Name | ast.Attribute)
            and isinstance(node.ctx, ast.Load)
            and get_dotted_name(node) == name
        ]

    def _get_assigned_names(self, value: ast.expr) -> list[str]:
        match self.parents[value]:
            case ast.Assign(targets=targets):
                return list(map(get_dotted_name, targets))
            case ast.AnnAssign(target=target) | ast.withitem(optional_vars=ast.expr() as target):
                return [get_dotted_name(target)]
        return []

    def _get_scope(self, node: ast.AST) -> ast.AST | None:
        """Return the function that contains `node`, or None at module level."""
        parent = self.parents.get(node)
        return parent if parent is None or isinstance(parent, ast.FunctionDef) else self._get_scope(parent)

    def _find_definitions(self, call: ast.Call) -> list[ast.FunctionDef]:
        """Return the local functions that `call` may invoke, or an empty list if its callee may be external."""
        receiver, _, name = get_dotted_name(call.func).rpartition(".")
        is_local = isinstance(call.func, ast.Name) or receiver.rpartition(".")[2] in self.local_names
        return [function for function in self.functions if is_local and function.name == name]

    def _find_parameter_reads(self, argument: ast.AST) -> list[ast.Name | ast.Attribute] | None:
        """Return the reads of the parameter that receives `argument`, or None if the callee is not a local function."""
        parent = self.parents[argument]
        call = self.parents[parent] if isinstance(parent, ast.keyword) else parent
        if not isinstance(call, ast.Call) or argument is call.func or not (functions := self._find_definitions(call)):
            return None
        reads = []
        for function in functions:
            parameters = [parameter.arg for parameter in function.args.args if parameter.arg not in ("self", "cls")]
            names: dict[ast.AST, str] = dict(zip(call.args, parameters, strict=False))
            name = parent.arg if isinstance(parent, ast.keyword) else names.get(argument)
            if name not in parameters:
                return None
            reads += self._find_reads(name, function)
        return reads

    def _is_only_printed(self, node: ast.AST) -> bool:
        parent = self.parents[node]
        if isinstance(parent, ast.Call) and get_function_name(parent) in OUTPUT_FUNCTIONS:
            return True
        if isinstance(parent, ast.If):
            return isinstance(node, ast.Name)  # a test for emptiness
        return not isinstance(parent, ast.stmt) and self._is_only_printed(parent)

    def _is_argv(self, node: ast.Name | ast.Attribute) -> bool:
        if isinstance(node, ast.Attribute):
            return node.attr == "argv"
        return node.id == "argv" and any(
            alias.name == "argv" for statement in self.imports for alias in statement.names
        )

    def _is_only_parsed(self, arguments: ast.AST, visited: frozenset[ast.AST] = frozenset()) -> bool:
        """Return whether the node `arguments`, a use of the command line, is only printed or passed to argparse.

        `visited` holds the nodes that the recursion has already reached.
        """
        parent = self.parents[arguments]
        if isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Load):
            index = ast.unparse(parent.slice)
            return index == "0" or (index == "1:" and self._is_only_parsed(parent, visited))
        call = self.parents[parent] if isinstance(parent, ast.keyword) else parent
        if arguments in visited or (isinstance(call, ast.Call) and get_function_name(call) in PARSE_METHODS):
            return True
        reads = self._find_parameter_reads(arguments)
        if reads is None:
            return self._is_only_printed(arguments)
        return all(self._is_only_parsed(read, visited | {arguments}) for read in reads)

    def _has_static_argparse_flags(self) -> bool:
        constructors, parse_calls = self._find_calls("ArgumentParser"), self._find_calls(*PARSE_METHODS)
        parser_nodes: set[ast.AST] = set()
        if not parse_calls or not all(self._trace_parser(call, parser_nodes) for call in constructors):
            return False
        receivers = [call.func.value if isinstance(call.func, ast.Attribute) else call for call in parse_calls]
        parent_lists = [parents for call in self.calls if (parents := get_keyword(call, "parents"))]
        for parents in parent_lists:
            receivers += parents.elts if isinstance(parents, ast.List | ast.Tuple) else []
            if not isinstance(parents, ast.List | ast.Tuple | ast.Constant):
                return False
        return (
            all(receiver in parser_nodes for receiver in receivers)
            and not any(keyword.arg in (None, "prefix_chars") for call in constructors for keyword in call.keywords)
            and all(map(self._has_literal_options, self._find_calls("add_argument")))
            and all(
                self._discards_unknown_arguments(call) for call in parse_calls if "known" in get_function_name(call)
            )
        )

    def _trace_parser(self, node: ast.expr, parser_nodes: set[ast.AST]) -> bool:
        """Add `node`, which evaluates to a parser, and its uses to `parser_nodes`.

        Return False if the parser reaches code that is not in the sources, which could add flags to it.
        """
        if node in parser_nodes:
            return True
        parser_nodes.add(node)
        uses = self._find_parser_uses(node)
        return uses is not None and all(self._trace_parser(use, parser_nodes) for use in uses)

    def _find_parser_uses(self, node: ast.expr) -> list[ast.expr] | None:
        """Return the expressions that receive the parser `node`, or None if they cannot all be determined."""
        parent = self.parents[node]
        if names := self._get_assigned_names(node):
            if not all(names):
                return None
            # An attribute or a module's variable may also be read as an attribute of any object.
            attributes = {name.rpartition(".")[2] for name in names if "." in name or not self._get_scope(node)}
            attribute_reads = [
                other
                for other in self.variables
                if isinstance(other, ast.Attribute)
                and other.attr in attributes
                and isinstance(other.ctx, ast.Load)
                and get_dotted_name(other).partition(".")[0] not in self.external_names
            ]
            return [*(read for name in names for read in self._find_reads(name)), *attribute_reads]
        grandparent = self.parents.get(parent)
        match parent:
            case ast.Expr() | ast.Compare() | ast.If():
                return []
            case ast.Attribute(attr=method) if method in (*GROUP_METHODS, "add_subparsers", "add_argument"):
                if not isinstance(grandparent, ast.Call) or grandparent.func is not parent:
                    return None
                return [] if method == "add_argument" else [grandparent]
            case ast.Attribute(attr=method):
                return [] if method in PARSER_METHODS else None
            case ast.Return() if isinstance(function := self._get_scope(node), ast.FunctionDef):
                return [call for call in self._find_calls(function.name) if self._find_definitions(call)]
            case ast.List() | ast.Tuple() if isinstance(grandparent, ast.keyword) and grandparent.arg == "parents":
                return []
        reads = self._find_parameter_reads(node)
        return None if reads is None else list(reads)

    def _has_literal_options(self, call: ast.Call) -> bool:
        nargs = get_source(get_keyword(call, "nargs"))
        takes_remainder = "REMAINDER" in nargs or nargs == "'...'"
        action = get_source(get_keyword(call, "action"))
        # A custom action class may register more option strings, as BooleanOptionalAction does.
        is_standard = not action or action.startswith("'") or "BooleanOptionalAction" in action
        is_standard |= any(node.name == action and "option_strings" not in ast.unparse(node) for node in self.classes)
        is_literal = all(isinstance(evaluate_literal(argument), str) for argument in call.args)
        has_unpacking = any(keyword.arg is None for keyword in call.keywords)
        return is_literal and not takes_remainder and not has_unpacking and is_standard

    def _discards_unknown_arguments(self, call: ast.Call) -> bool:
        """Return whether the unknown arguments from the `parse_known_args` `call` are ignored or only printed."""
        match self.parents[call]:
            case ast.Subscript(slice=ast.Constant(value=0)):
                return True
            case ast.Assign(targets=[ast.Tuple(elts=[_, ast.Name(id=name)])]):
                return name == "_" or all(map(self._is_only_printed, self._find_reads(name, self._get_scope(call))))
        return False

    def _has_static_click_flags(self, entry_tree: ast.Module) -> bool:
        """Return whether all commands are in `entry_tree`, with standard click decorators and literal options."""
        commands = [
            function
            for function in self.functions
            if any(
                re.match(r"[\w.]*\b(command|group|callback)\b", ast.unparse(item)) for item in function.decorator_list
            )
        ]
        targets = [get_dotted_name(call.args[0]) for call in self._find_calls("run") if _is_typer_run(call)]
        commands += [function for function in self.functions if function.name in targets]
        decorators = [decorator for command in commands for decorator in command.decorator_list]
        decorator_names = {get_dotted_name(getattr(item, "func", item)).rpartition(".")[2] for item in decorators}
        options = self._find_calls("option")
        return (
            bool(commands)
            and set(commands) <= set(ast.walk(entry_tree))
            and decorator_names <= CLICK_DECORATORS
            and not self._find_calls("add_command", "add_typer")
            and not CLICK_EXTENSIONS.search(ast.unparse(entry_tree))
            and all(call in decorators and get_option_strings(call) for call in options)
            and all(isinstance(argument, ast.Constant) for call in options for argument in call.args)
            and all(self._has_inline_typer_options(command) for command in commands)
        )

    def _has_inline_typer_options(self, command: ast.FunctionDef) -> bool:
        """Return whether the typer options of `command` are declared in its signature with literal names.

        The result is False if any option is declared at module level, as in a type alias.
        """
        signature_nodes = set(ast.walk(command.args))
        options = self._find_calls("Option")
        return all(
            self._get_scope(call) is not None
            and (call not in signature_nodes or all(isinstance(argument, ast.Constant) for argument in call.args[1:]))
            for call in options
        )

    def _has_static_fire_flags(self, entry_tree: ast.Module) -> bool:
        """Return whether fire calls one undecorated function of `entry_tree`, which has no `**kwargs`."""
        targets = [get_dotted_name(call.args[0]) if call.args else "" for call in self._find_calls("Fire")]
        functions = [node for node in entry_tree.body if isinstance(node, ast.FunctionDef) and [node.name] == targets]
        return len(functions) == 1 and not functions[0].args.kwarg and not functions[0].decorator_list


def _is_typer_run(call: ast.Call) -> bool:
    return get_dotted_name(call.func) == "typer.run" and bool(call.args)
