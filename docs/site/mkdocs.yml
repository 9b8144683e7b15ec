# `make docs` builds this. Pages are named by their paths in the repository: see pages.py.
site_name: flatverbs
docs_dir: ..
site_dir: ../../build/site
hooks: [pages.py]
use_directory_urls: false # so that it opens from the disk
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.tabs, navigation.footer, content.code.copy]
extra_css: [docs/site/wide.css]

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}} # as GitHub does

plugins:
  - search
  - autorefs
  - mkdocstrings:
      handlers:
        python:
          paths: [../../python]
          options:
            allow_inspection: false # reads the sources, so nothing has to be built
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: README.md
  - Guide:
      - docs/start.md
      - docs/install.md
      - docs/python.md
      - docs/rust.md
      - docs/c.md
      - Connections: docs/connections.md
      - docs/servers.md
      - docs/messenger.md
      - Blocks and tensors: docs/blocks.md
      - docs/verbs.md
      - docs/python-verbs.md
      - docs/endpoints.md
      - examples/README.md
  - Running:
      - docs/devices.md
      - docs/cards.md
      - docs/soft0.md
      - docs/cli.md
      - docs/troubleshooting.md
      - Security: docs/security.md
      - docs/performance.md
      - docs/features.md
  - Reference:
      - docs/reference.md
      - Python:
          - python/flatverbs/__init__.py
          - python/flatverbs/verbs/__init__.py
          - python/flatverbs/verbs/flow.py
          - python/flatverbs/cm/__init__.py
          - python/flatverbs/testing/__init__.py
          - python/flatverbs/testing/fixtures.py
          - python/flatverbs/dask.py
      - C:
          - include/flatverbs/error.h
          - include/flatverbs/device.h
          - include/flatverbs/connection.h
          - include/flatverbs/poller.h
          - include/flatverbs/messenger.h
          - include/flatverbs/blocks.h
          - include/flatverbs/group.h
          - include/flatverbs/endpoint.h
          - include/flatverbs/survey.h
          - include/flatverbs/soft.h
      - C, level 1:
          - include/flatverbs/verbs.h
          - include/flatverbs/verbs/context.h
          - include/flatverbs/verbs/port.h
          - include/flatverbs/verbs/memory.h
          - include/flatverbs/verbs/completion.h
          - include/flatverbs/verbs/qp.h
          - include/flatverbs/verbs/receive.h
          - include/flatverbs/verbs/work.h
          - include/flatverbs/verbs/flow.h
          - include/flatverbs/verbs/handles.h
          - include/flatverbs/cm.h
  - Project:
      - CHANGELOG.md
      - docs/stability.md
      - CONTRIBUTING.md
      - docs/architecture.md
      - docs/testing.md
      - docs/hardening.md
      - tests/c/recording/README.md
