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
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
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
      - installing.md
      - generating.md
      - models.md
  - Guides:
      - accuracy.md
      - review.md
      - tuning.md
      - constraints.md
      - tools.md
      - pydantic-ai.md
      - images.md
      - reasoning.md
      - streaming.md
      - chains.md
      - cli.md
      - web.md
      - testing.md
      - engine.md
      - server.md
      - production.md
  - Reference:
      - reference.md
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
