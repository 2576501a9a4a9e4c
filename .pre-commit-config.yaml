# The hooks run the project's own versions of the tools, as .ci/run does.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: uv run ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: uv run ruff format --force-exclude
        language: system
        types_or: [python, pyi]
      - id: mypy
        name: mypy
        entry: uv run mypy
        language: system
        files: ^hpsearch/.*\.pyi?$
        pass_filenames: false
      - id: lint-imports
        name: import contracts
        entry: uv run lint-imports
        language: system
        files: ^hpsearch/.*\.py$
        pass_filenames: false
      - id: eslint
        name: ESLint
        entry: sh -c "npm ci --silent && npm run --silent lint"
        language: system
        types: [javascript]
        pass_filenames: false
