# `uv run mkdocs serve` shows the manual, and `uv run mkdocs build --strict` checks its links.
site_name: asyncsdk
site_description: Typed, streaming, structured generation on an embedded vLLM engine.

theme:
  name: material
  font: false  # The site fetches nothing from other hosts.
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/site_hooks.py]
exclude_docs: |
  site_hooks.py
  __pycache__/
watch: [README.md, CHANGELOG.md, asyncsdk]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search:
      separator: '[\s\-.,:()="]+'  # So that `generate` finds `Client.generate`.
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/site_hooks.py]
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false
            filters: ["!^_"]
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: README.md
  - Start:
      - quickstart.md
      - installing.md
      - generating.md
      - models.md
  - Guides:
      - constraints.md
      - streaming.md
      - chains.md
      - tools.md
      - images.md
      - reasoning.md
      - accuracy.md
      - review.md
      - tuning.md
      - cli.md
      - web.md
      - pydantic-ai.md
      - testing.md
      - engine.md
      - server.md
      - production.md
  - Reference:
      - Overview: reference/README.md
      - reference/prompts.md
      - reference/schemas.md
      - reference/accuracy.md
      - reference/tools.md
      - reference/batches.md
      - reference/tables.md
      - reference/adapters.md
      - reference/engine.md
      - reference/server.md
      - reference/web.md
      - reference/monitoring.md
      - reference/limits.md
  - API:
      - api/client.md
      - api/inputs.md
      - api/results.md
      - api/errors.md
      - api/testing.md
      - api/tuning.md
      - api/integrations.md
  - Project:
      - performance.md
      - CHANGELOG.md
      - architecture.md
