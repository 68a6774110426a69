site_name: Steeple
site_dir: build/site
strict: true
theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another site.
hooks:
  - docs/mkdocs_hooks.py
exclude_docs: |
  mkdocs_hooks.py
  __pycache__/
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Begin:
      - tutorial.md
      - ui.md
      - coming-from.md
  - Describe your task:
      - environments.md
      - batched.md
      - observations.md
      - goals.md
      - trade-offs.md
      - secrets.md
  - Train:
      - auto.md
      - demonstrations.md
      - algorithms.md
      - algorithms/ppo.md
      - algorithms/a2c.md
      - algorithms/impala.md
      - algorithms/dqn.md
      - algorithms/sac.md
      - algorithms/crossq.md
      - algorithms/td3.md
      - sb3.md
      - extending.md
      - continuing.md
  - Tune:
      - tuning.md
      - methods.md
  - Judge a result:
      - references.md
      - report.md
      - videos.md
      - scenarios.md
      - ablations.md
      - comparing.md
      - statistics.md
  - Take it elsewhere:
      - wrappers.md
      - records.md
      - onnx.md
  - Use more machines:
      - runtime.md
      - storage.md
  - Put a policy to work:
      - releasing.md
      - serving.md
      - rollouts.md
      - monitoring.md
  - Examples:
      - warehouse.md
      - pixel-lander.md
      - cognitive-model.md
  - Reference:
      - experiment-file.md
      - commands.md
      - python.md
      - api.md
      - results.md
      - glossary.md
      - CHANGELOG.md
  - Work on Steeple:
      - CONTRIBUTING.md
      - architecture.md
      - performance.md
